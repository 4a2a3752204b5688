//! Everything that one rank computes while averaging tensors. Python moves the messages.

mod allotment;
mod balance;
mod bucket;
mod checkpoint;
mod leg;
mod message;
mod plan;
mod settings;

use gradpack::{ErrorFeedback, Layout, Result, TypeEx};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::buffer::{Bytes, Elements, layout};
use crate::error::{Raise, describe, invalid};
use crate::floats::Floats;
use crate::runtime::Call;
use balance::Balance;
use leg::Leg;
use message::{Message, Received};
use plan::{Piece, Plan, UNCHANGED};
use settings::Settings;

const GRADIENT_TYPES: [TypeEx; 4] = [TypeEx::Float16, TypeEx::Bfloat16, TypeEx::Float, TypeEx::Double];

/// The rank, steps, loss scale and parts of a checkpoint.
type Saved<'py> = (usize, u64, Option<f32>, Vec<Bound<'py, PyByteArray>>);

#[pyclass(module = "gradpack._native")]
pub struct Coder {
    settings: Settings,
    layouts: Vec<Layout>,
    rank: usize,
    ranks: usize,
    plan: Plan,

    /// To the ranks that average, then back from an owner.
    legs: [Leg; 2],
    /// One for each piece.
    balances: Vec<Option<Balance>>,
    loss_scale: Option<f32>,
    steps: u64,
    skipped_steps: u64,
    gradient_bytes: u64,

    step_is_finite: bool,
    messages: Vec<Message>,
    bucket_type: TypeEx,
    floats: Floats,
    owned_mean: Floats,
    call: Call,
}

impl Coder {
    fn build(
        settings: Settings,
        layouts: Vec<Layout>,
        rank: usize,
        ranks: usize,
        threads: i128,
    ) -> Result<Self> {
        let is_exact =
            |layout: &Layout| settings.compressor.is_lossy() && layout.len() < settings.exact_below;
        let coded_len = |layout: &Layout| if is_exact(layout) { 0 } else { layout.len() };
        let lengths: Vec<_> = layouts.iter().map(coded_len).collect();
        let compressors = allotment::allot(&settings.compressor, &lengths)?;
        let whole = |(number, layout): (usize, &Layout)| {
            let about =
                |error: gradpack::Error| error.about(format_args!("tensor {number}, {}", describe(layout)));
            if !GRADIENT_TYPES.contains(&layout.type_ex()) {
                return Err(about(invalid("only floats of 16 bits or more can be averaged")));
            }
            Piece::whole(layout, if is_exact(layout) { &UNCHANGED } else { &compressors[number] })
                .map_err(about)
        };
        let plan =
            Plan::new(layouts.iter().enumerate().map(whole).collect::<Result<_>>()?, ranks, settings.route);
        let balance = |piece: &Piece| {
            Balance::new(&piece.layout).filter(|_| settings.balance && piece.compressor.is_lossy())
        };
        Ok(Self {
            legs: [Leg::new(&settings, &plan)?, Leg::new(&settings, &plan)?],
            balances: plan.pieces.iter().map(balance).collect(),
            settings,
            layouts,
            rank,
            ranks,
            plan,
            loss_scale: None,
            steps: 0,
            skipped_steps: 0,
            gradient_bytes: 0,
            step_is_finite: true,
            messages: vec![],
            bucket_type: TypeEx::Float,
            floats: Floats::default(),
            owned_mean: Floats::default(),
            call: Call::encoding(threads, None).checked()?,
        })
    }

    fn feedbacks_mut(&mut self) -> impl Iterator<Item = &mut ErrorFeedback> {
        self.legs.iter_mut().flat_map(Leg::feedbacks_mut)
    }
}

fn received(messages: &[(usize, Bytes)]) -> Received<'_> {
    Received(messages.iter().map(|(rank, bytes)| (*rank, bytes.read())).collect())
}

#[pymethods]
impl Coder {
    #[new]
    #[pyo3(signature = (
        codec, tensors, rank, ranks, *,
        decay = None, balance = None, target_density = None,
        exact_below = 1024, exchange = "auto", threads = 1, seed = None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        codec: &str,
        tensors: Vec<(String, Vec<usize>)>,
        rank: usize,
        ranks: usize,
        decay: Option<f32>,
        balance: Option<bool>,
        target_density: Option<f64>,
        exact_below: i128,
        exchange: &str,
        threads: i128,
        seed: Option<i128>,
    ) -> PyResult<Self> {
        let settings =
            Settings::new(codec, decay, balance, target_density, exact_below, exchange, seed.unwrap_or(0))
                .raise()?;
        let layouts = tensors.iter().map(|(type_name, shape)| layout(type_name, shape));
        Self::build(settings, layouts.collect::<Result<_>>().raise()?, rank, ranks, threads).raise()
    }

    /// All that ranks, or a run and its checkpoint, must have in common.
    fn settings(&self) -> String {
        let Settings { compressor, decay, balance, target_density, exact_below, seed, .. } = &self.settings;
        let steering = target_density.map(|target| format!(", target_density={target}")).unwrap_or_default();
        let tensors: Vec<_> = self.layouts.iter().map(describe).collect();
        format!(
            "{compressor} (decay={decay}, balance={balance}{steering}, exact_below={exact_below}, exchange={}, seed={seed}) \
             on {} ranks for {} tensors: {}",
            self.plan.route.name(),
            self.ranks,
            tensors.len(),
            tensors.join(", ")
        )
    }

    /// Each message's owner and greatest length. The calls below name a message by its place here.
    fn start_bucket(
        &mut self,
        tensors: Vec<usize>,
        bucket: Elements,
    ) -> PyResult<Vec<(Option<usize>, usize)>> {
        self.plan_bucket(&tensors, bucket.layout()).raise()?;
        Ok(self.messages.iter().map(|message| (message.owner, message.bound)).collect())
    }

    fn encode(
        &mut self,
        py: Python<'_>,
        message: usize,
        mut bucket: Elements,
        mut out: Bytes,
    ) -> PyResult<usize> {
        let message = self.messages[message].clone();
        py.detach(|| {
            self.call.run(|cx| self.encode_share(&message, bucket.write([out.span()])?, out.write([])?, cx))
        })
        .raise()
    }

    fn reduce(
        &mut self,
        py: Python<'_>,
        message: usize,
        shares: Vec<(usize, Bytes)>,
        mut out: Bytes,
    ) -> PyResult<usize> {
        let (message, spans) = (self.messages[message].clone(), shares.iter().map(|(_, bytes)| bytes.span()));
        py.detach(|| self.call.run(|cx| self.encode_mean(&message, received(&shares), out.write(spans)?, cx)))
            .raise()
    }

    fn decode(
        &mut self,
        py: Python<'_>,
        message: usize,
        parts: Vec<(usize, Bytes)>,
        mut bucket: Elements,
    ) -> PyResult<()> {
        let (message, spans) = (self.messages[message].clone(), parts.iter().map(|(_, bytes)| bytes.span()));
        py.detach(|| {
            self.call.run(|cx| self.decode_mean(&message, received(&parts), bucket.write(spans)?, cx))
        })
        .raise()
    }

    /// Brings the carried error to the units of the gradients that follow.
    fn set_loss_scale(&mut self, py: Python<'_>, scale: f32) -> PyResult<()> {
        // A scaler that has collapsed to zero or overflowed gives no units to convert to.
        if let Some(old) = scale.is_normal().then(|| self.loss_scale.replace(scale)).flatten()
            && old != scale
        {
            py.detach(|| self.feedbacks_mut().try_for_each(|feedback| feedback.rescale(scale / old)))
                .raise()?;
        }
        Ok(())
    }

    /// Notes an overflow in a gradient that went past this coder.
    fn void_step(&mut self) {
        self.step_is_finite = false;
    }

    /// Keeps the step's changes of state only if every mean was finite, which all ranks judge alike.
    fn end_step(&mut self, py: Python<'_>) {
        let counts = std::mem::replace(&mut self.step_is_finite, true);
        py.detach(|| {
            for feedback in self.feedbacks_mut() {
                if counts { _ = feedback.commit() } else { feedback.abandon() }
            }
            self.balances.iter_mut().flatten().for_each(|balance| balance.end_step(counts));
        });
        *if counts { &mut self.steps } else { &mut self.skipped_steps } += 1;
    }

    /// The route, steps, skipped steps, gradient bytes and the last step's density and residual norm.
    fn stats(&self) -> (&'static str, u64, u64, u64, f64, f64) {
        let [first, second] = self.legs.each_ref().map(Leg::stats);
        let residual_norm = first.residual_norm().hypot(second.residual_norm());
        (
            self.plan.route.name(),
            self.steps,
            self.skipped_steps,
            self.gradient_bytes,
            first.density(),
            residual_norm,
        )
    }

    fn save<'py>(&self, py: Python<'py>) -> PyResult<Saved<'py>> {
        let parts = self.call.run(|cx| self.saved_parts(cx)).raise()?;
        let parts = parts.into_iter().map(|part| PyByteArray::new(py, &part)).collect();
        Ok((self.rank, self.steps, self.loss_scale, parts))
    }

    fn restore(
        &mut self,
        rank: usize,
        steps: u64,
        loss_scale: Option<f32>,
        parts: Vec<Bytes>,
    ) -> PyResult<()> {
        let parts: Vec<_> = parts.iter().map(Bytes::read).collect();
        self.restore_all(rank, steps, loss_scale, &parts)
            .map_err(|error| error.about("cannot load the state"))
            .raise()
    }
}
