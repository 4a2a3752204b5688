//! The one pass of a codec that is planned before its values are worked out, and reads them as it codes.

use std::ops::Range;
use std::sync::Mutex;

use super::{Part, Pass};
use crate::codec::{Domain, LazyValues, PlanCx};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::{Buffer, Context, grown, lock};
use crate::frame::Room;
use crate::simd::update::Corrected;
use crate::simd::update::balanced::{self, Lead, Scales};
use crate::simd::{Batch, Isa, Store, prefetch};

/// How many ranges of a sample are on their way from memory while one is read.
const RANGES_AHEAD: usize = 8;

/// What is still unread of one chunk that is to be sent.
struct Corrector<'a, 'b> {
    isa: Isa,
    values: Corrected<'a>,
    due: &'a mut [f32],
    batch: &'b Batch<'a>,
    /// The scales and the lead, unless the codec gets the values as they are due.
    reshaping: Option<(Scales<'a>, f32)>,
    /// Of the gradient that was read.
    squares: f64,
}

impl LazyValues for Corrector<'_, '_> {
    fn read_back(&mut self, out: &mut [f32]) {
        let (start, unread) = (self.due.len() - out.len(), &mut self.values);
        let [gradient, residual] = [&mut unread.gradient, &mut unread.residual]
            .map(|input| input.split_off(start..).unwrap_or_default());
        let values = Corrected { gradient, residual, ..self.values };
        let due = self.due.split_off_mut(start..).unwrap_or_default();
        if let Some((scales, share)) = self.reshaping {
            let lead = Lead { share, due, batch: self.batch, store: Store::Cached };
            self.squares += balanced::correct(self.isa, values, Some(lead), scales.skip(start), out);
        } else {
            self.squares += balanced::correct(self.isa, values, None, Scales::ONES, due);
            out.copy_from_slice(due);
        }
    }

    fn inputs(&self) -> [&[f32]; 2] {
        [self.values.gradient, self.values.residual]
    }
}

impl Pass<'_> {
    /// Writes the frame and leaves what was due in `parts`, unless the codec needs all values first.
    pub(super) fn compress_lazily(
        &self,
        parts: &[Mutex<Part>],
        memory: &mut Vec<f32>,
        Room { frame, symbols }: &mut Room,
        cx: &mut Context,
    ) -> Result<Option<usize>> {
        if self.layout.type_ex() != TypeEx::Float || self.step.settings.momentum != 0.0 {
            return Ok(None);
        }
        let (codec, params, blank) = (&self.chain.codec, &self.chain.params, self.blank()?);
        let plan = |cx: &mut PlanCx| match codec.plans_from_values(params) {
            true => codec.plan_from_sample(
                params,
                &self.layout,
                &|ranges, out, cx| self.gather(ranges, out, cx),
                cx,
            ),
            false => codec.plan(params, &blank, cx).map(Some),
        };
        let store = self.step.reshaping().map_or(Store::Cached, |settlement| settlement.store);
        self.chain.try_plan(&self.layout, Some(memory), frame.reborrow(), cx, plan, |plan, frame, cx| {
            let (gradient, room) = (self.step.gradient, (frame, &mut **symbols));
            let written = plan.write_keeping(gradient, Domain::Floats, room, cx, |gradient, out, cx| {
                let (Part { residual, stats, .. }, gradient) =
                    (&mut *lock(&parts[cx.index()]), gradient.floats());
                let mut values = Corrector {
                    isa: cx.isa,
                    values: self.corrected(gradient, &mut [], cx),
                    due: residual,
                    batch: &Batch::new(cx.isa, store),
                    reshaping: self
                        .step
                        .reshaping()
                        .map(|_| (self.scales().skip(cx.range().start), self.lead)),
                    squares: 0.0,
                };
                let len = plan.encoder.encode_lazy(&mut values, out, cx)?;
                stats.gradient_squares = self.squares_of(gradient, Some(values.squares), cx);
                Ok(len)
            })?;
            Ok((!plan.revise(&written, &blank, cx)?).then_some(written))
        })
    }

    /// Works out the values in `ranges`, and changes no state.
    fn gather(&self, ranges: &[Range<usize>], mut out: &mut [f32], cx: &mut PlanCx) -> Result<()> {
        #[derive(Default)]
        struct Inputs(Buffer<f32>);

        let (isa, old) = (cx.isa(), &*self.old.residual);
        let (bytes, width) = (self.step.gradient.as_bytes(), self.step.gradient.layout().type_ex().width());
        cx.scratch(|Inputs(buffer), cx| {
            for (index, range) in ranges.iter().enumerate() {
                if let Some(later) = ranges.get(index + RANGES_AHEAD) {
                    prefetch(isa, bytemuck::cast_slice(&old[later.clone()]));
                    prefetch(isa, bytes.map_or(&[], |bytes| &bytes[later.start * width..later.end * width]));
                }
                // On copies, since the kernel would fetch what lies behind each range too.
                let (gradient, residual) = grown(buffer, 2 * range.len())?.split_at_mut(range.len());
                cx.read(self.step.gradient, range.start, gradient)?;
                residual.copy_from_slice(&old[range.clone()]);
                let values = Corrected { gradient, gain: self.gain + self.lead, residual, decay: self.decay };
                let out = out.split_off_mut(..range.len()).unwrap_or_default();
                balanced::correct(isa, values, None, self.scales().skip(range.start), out);
            }
            Ok(())
        })
    }
}
