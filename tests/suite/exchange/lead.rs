//! Sending a share of each gradient ahead.

use super::*;

const SHAPE: &[&[usize]] = &[&[96, 80]];

fn with_lead(lead: Option<f32>, route: Route) -> Options {
    options(|options| (options.gradients, options.lead, options.route) = (true, lead, route))
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Each step's true mean and result, on two ranks.
fn run(descriptor: &str, options: &Options, scales: &[f32]) -> Vec<(Vec<f32>, Vec<f32>)> {
    let gradient = |rank, step: usize| -> Vec<f32> {
        gradients(SHAPE, rank, step)[0].iter().map(|value| value * scales[step]).collect()
    };
    let mean = |step| gradient(0, step).iter().zip(gradient(1, step)).map(|(a, b)| (a + b) / 2.0).collect();
    on_ranks(2, |rank| {
        let mut reducer = rank.reducer(descriptor, SHAPE, options);
        let step = |step| (mean(step), rank.average(&mut reducer, vec![gradient(rank.number, step)]));
        (0..scales.len()).map(step).collect()
    })
    .remove(0)
}

#[test]
fn more_of_a_gradient_arrives_in_its_own_step_and_the_sum_stays() {
    for route in ROUTES {
        let [led, late] =
            [None, Some(0.0)].map(|lead| run("RATE:bits=0.5,rank=4", &with_lead(lead, route), &[1.0; 300]));
        let on_time =
            |steps: &[(Vec<f32>, Vec<f32>)]| steps.iter().map(|(mean, got)| dot(mean, got)).sum::<f64>();
        assert!(on_time(&led) > 1.2 * on_time(&late), "by {route}");

        // A lead that was not taken back would leave an error of 75 times a step's energy.
        let missing = |index: usize| led.iter().map(|(mean, got)| mean[index] - got[index]).sum::<f32>();
        let missing: Vec<_> = (0..led[0].0.len()).map(missing).collect();
        assert!(dot(&missing, &missing) < 6.0 * dot(&led[0].0, &led[0].0), "by {route}");
    }
}

#[test]
fn there_is_none_at_first_on_a_spike_or_where_nothing_is_held_back() {
    let [led, late] = [None, Some(0.0)].map(|lead| {
        let steps = run("RATE:bits=1,rank=4", &with_lead(lead, Route::Gather), &[1.0, 1.0, 1.0, 1.0, 1e3]);
        steps.iter().map(|(mean, got)| dot(mean, got)).collect::<Vec<_>>()
    });
    let gains: Vec<_> = led.iter().zip(late).map(|(led, late)| led / late).collect();
    assert!(gains[0] == 1.0 && gains[3] > 1.2 && (gains[4] - 1.0).abs() < 0.05, "{gains:?}");
    for (mean, got) in run("RATE:bits=10", &with_lead(None, Route::Gather), &[1.0; 20]) {
        assert!(snr_db(&mean, &got) > 45.0);
    }
}

/// A fixed lead of one half would halve the largest stable rate.
#[test]
fn gradient_descent_near_its_largest_rate_still_converges() {
    on_ranks(1, |rank| {
        let mut reducer = rank.reducer("RATE:bits=1", SHAPE, &with_lead(None, Route::Gather));
        let mut weights = gradients(SHAPE, 0, 0).remove(0);
        let start = dot(&weights, &weights);
        for _ in 0..300 {
            // The first row is a direction of high curvature, which low rank sends almost exactly.
            let curvature = |index| if index < 80 { 1.7 } else { 0.05 };
            let gradient = weights.iter().enumerate().map(|(index, x)| curvature(index) * x).collect();
            let mean = rank.average(&mut reducer, vec![gradient]);
            weights.iter_mut().zip(mean).for_each(|(weight, step)| *weight -= step);
        }
        assert!(dot(&weights, &weights) < 1e-6 * start, "{}", dot(&weights, &weights) / start);
    });
}

#[test]
fn an_all_gather_has_none() {
    on_ranks(2, |rank| {
        let [led, plain] = [None, Some(0.0)].map(|lead| {
            let mut reducer = rank.reducer("RATE:bits=1,rank=4", SHAPE, &with_lead(lead, Route::Scatter));
            let gather = |step| {
                let mut tensors = gradients(SHAPE, rank.number, step);
                reducer.all_gather(&mut arguments(&mut tensors), &mut rank.channels, &mut rank.cx).unwrap();
                reducer.end_step();
                tensors
            };
            (0..4).map(gather).collect::<Vec<_>>()
        });
        assert!(led == plain);
    });
}

#[test]
fn it_needs_a_share_and_full_feedback() {
    let build = |descriptor, decay, lead| {
        let options = options(|options| (options.decay, options.lead) = (decay, lead));
        let built = Reducer::new(&compressor(descriptor), vec![], 0, 1, &options);
        built.map_or_else(|error| error.to_string(), |reducer| reducer.settings().into())
    };
    for (descriptor, decay, lead, expected) in [
        ("RATE:bits=1", None, None, "lead=0.5,"),
        ("RATE:bits=1", Some(0.5), None, "lead=0,"),
        ("TOPK", None, None, "lead=0,"),
        ("TOPK", None, Some(0.25), "lead=0.25,"),
        ("RATE:bits=1", None, Some(1.5), "lead must be from 0 to 1"),
        ("RATE:bits=1", None, Some(f32::NAN), "lead must be from 0 to 1"),
        ("BFLOAT16", None, Some(0.5), "lead needs decay=1"),
    ] {
        let said = build(descriptor, decay, lead);
        assert!(said.contains(expected), "{said}");
    }
}
