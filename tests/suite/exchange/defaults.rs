//! What the exchange does with no option set.

use super::*;

fn norm(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn times(tensors: Vec<Vec<f32>>, factor: f32) -> Vec<Vec<f32>> {
    tensors.into_iter().map(|tensor| tensor.into_iter().map(|value| value * factor).collect()).collect()
}

fn hook_options(route: Route) -> Options {
    options(|options| (options.gradients, options.route) = (true, route))
}

#[test]
fn what_cannot_bear_absolute_error_travels_exactly() {
    let shapes: [&[usize]; 3] = [&[2048, 8], &[2048], &[64, 64]];
    let tensors = |rank| {
        let mut tensors = gradients(&shapes, rank, 0);
        tensors[2].iter_mut().for_each(|value| *value = (8.0 * *value).exp());
        tensors
    };
    for route in ROUTES {
        let means = on_ranks(2, |rank| {
            let mut reducer = rank.reducer("RATE:bits=4", &shapes, &options(|options| options.route = route));
            rank.average(&mut reducer, tensors(rank.number))
        });
        let exact: Vec<f32> =
            tensors(0).concat().iter().zip(tensors(1).concat()).map(|(a, b)| (a + b) / 2.0).collect();
        assert!(
            means[0][..2048 * 8] != exact[..2048 * 8] && means[0][2048 * 8..] == exact[2048 * 8..],
            "by {route}"
        );
    }
}

#[test]
fn an_exact_frame_and_a_balanced_one_average_in_the_same_units() {
    let shape: [&[usize]; 1] = [&[64, 64]];
    let tensor = |rank: usize, step| {
        let rows = gradients(&shape, rank, step).concat().into_iter().enumerate();
        let values = rows.map(|(index, value)| value * if index < 2048 { 1.0 } else { 0.1 });
        values.map(|value| if rank == 1 && step == 40 { value.abs() } else { value }).collect::<Vec<_>>()
    };
    let means = on_ranks(3, |rank| {
        let mut reducer =
            rank.reducer("RATE:bits=8", &shape, &options(|options| options.route = Route::Gather));
        (0..=40).map(|step| rank.average(&mut reducer, vec![tensor(rank.number, step)])).last().unwrap()
    });
    assert_identical(&means);
    let all = [0, 1, 2].map(|rank| tensor(rank, 40));
    let expected: Vec<f32> =
        (0..4096).map(|index| all.iter().map(|values| values[index] / 3.0).sum()).collect();
    assert!(snr_db(&expected, &means[0]) > 35.0);
}

#[test]
fn the_budget_counts_every_byte_of_gradients() {
    let layer: [&[usize]; 6] = [&[384, 128], &[384], &[128, 128], &[128], &[128], &[128, 512]];
    let (shapes, len) =
        (layer.repeat(2), 2 * layer.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>());
    for (bits, route) in [0.3, 0.5, 1.5, 4.0].into_iter().flat_map(|bits| ROUTES.map(|route| (bits, route))) {
        let sent = on_ranks(2, |rank| {
            let mut reducer = rank.reducer(&format!("RATE:bits={bits}"), &shapes, &hook_options(route));
            rank.average(&mut reducer, gradients(&shapes, rank.number, 0));
            reducer.stats().sent_bytes
        });
        let share = (sent[0] + sent[1]) as f64 / 2.0 / (bits * len as f64 / 8.0);
        assert!((0.9..=1.0).contains(&share), "{share} of {bits} bits by {route}");
    }
}

#[test]
fn a_spike_or_an_unannounced_loss_scale_costs_a_step() {
    for (descriptor, route) in ["TOPK", "SIGN", "LOWRANK", "RATE:bits=0.3"]
        .into_iter()
        .flat_map(|it| ROUTES.map(|route| (it, route)))
    {
        on_ranks(2, |rank| {
            let (mut reducer, shape) =
                (rank.reducer(descriptor, &SHAPES[..1], &hook_options(route)), &SHAPES[..1]);
            let mut step = |step, scale| {
                norm(&rank.average(&mut reducer, times(gradients(shape, rank.number, step), scale)))
                    / f64::from(scale)
            };
            let usual = (0..60).map(|index| step(index, 1.0)).fold(0.0, f64::max);
            step(60, 1e4);
            let after_spike = (61..120).map(|index| step(index, 1.0)).fold(0.0, f64::max);
            step(120, f32::INFINITY);
            let after_halving = (121..130).map(|index| step(index, 0.5)).fold(0.0, f64::max);
            assert!(
                after_spike.max(after_halving) < 1.4 * usual,
                "{descriptor} by {route}: {usual} {after_spike} {after_halving}"
            );
        });
    }
}

#[test]
fn zeros_of_either_sign_keep_the_residual_for_later() {
    on_ranks(2, |rank| {
        let [mut idle, mut busy] =
            [(); 2].map(|()| rank.reducer("RATE:bits=0.5", &SHAPES, &hook_options(Route::Auto)));
        assert_eq!(rank.step(&mut idle, 0), rank.step(&mut busy, 0));
        let (before, zeros) = (idle.stats(), times(gradients(&SHAPES, rank.number, 1), 0.0));
        assert_eq!(norm(&rank.average(&mut idle, zeros)), 0.0);
        assert!(
            idle.stats().sent_bytes - before.sent_bytes < 200
                && idle.stats().residual_norm == before.residual_norm
        );
        assert!(snr_db(&rank.step(&mut busy, 2), &rank.step(&mut idle, 2)) > 5.0);
    });
}

#[test]
fn a_threshold_is_in_the_units_before_the_loss_scale() {
    on_ranks(1, |rank| {
        let mut reducer = rank.reducer("THRESHOLD:threshold=0.5", &[&[2000]], &hook_options(Route::Auto));
        reducer.set_loss_scale(1024.0);
        assert_eq!(rank.average(&mut reducer, vec![vec![700.0; 2000]]), [512.0; 2000]);
    });
}

/// The mean of one vector of doubles from each rank.
fn mean_of_doubles(descriptor: &str, route: Route, values: impl Fn(usize) -> Vec<f64> + Sync) -> Vec<f64> {
    on_ranks(2, |rank| {
        let mut tensor = values(rank.number);
        let layouts = vec![Layout::new(TypeEx::Double, &[tensor.len()]).unwrap()];
        let mut reducer =
            Reducer::new(&compressor(descriptor), layouts, rank.number, 2, &hook_options(route)).unwrap();
        reducer
            .all_reduce(&mut [(0, bytemuck::cast_slice_mut(&mut tensor))], &mut rank.channels, &mut rank.cx)
            .unwrap();
        tensor
    })
    .remove(0)
}

#[test]
fn doubles_are_averaged_as_doubles() {
    for route in ROUTES {
        let values = [1.0 + 1e-12, 16_777_217.0, 1e-60, -1e100];
        assert_eq!(mean_of_doubles("EXACT", route, |_| values.into()), values);
        for scale in [1e-200, 1e200] {
            let values: Vec<f64> =
                gaussian(1, 3000, 1.0).into_iter().map(|value| f64::from(value) * scale).collect();
            assert_eq!(mean_of_doubles("QUANT", route, |_| values.clone()), values);
        }
    }
}

#[test]
fn a_bound_on_the_error_holds_for_the_caller_s_values() {
    let shape: [&[usize]; 1] = [&[64, 64]];
    let tensor = |rank, step| {
        let values = gradients(&shape, rank, step).concat().into_iter().enumerate();
        values
            .map(|(index, value)| value * if index < 128 && index % 64 < 2 { 30.0 } else { 0.1 })
            .collect::<Vec<f32>>()
    };
    for route in ROUTES {
        on_ranks(3, |rank| {
            let mut reducer = rank.reducer("RATE:max_error=0.01", &shape, &hook_options(route));
            for step in 0..30 {
                let (mean, all) = (
                    rank.average(&mut reducer, vec![tensor(rank.number, step)]),
                    [0, 1, 2].map(|rank| tensor(rank, step)),
                );
                let error = |index: usize| {
                    (mean[index] - all.iter().map(|values| values[index] / 3.0).sum::<f32>()).abs()
                };
                assert!((0..4096).all(|index| error(index) <= 0.01001), "by {route} at step {step}");
            }
        });
    }
}

#[test]
fn random_codecs_differ_between_reducers_unless_seeded() {
    on_ranks(1, |rank| {
        let mut first_step = |descriptor, seed| {
            let mut reducer = rank.reducer(descriptor, &SHAPES, &options(|options| options.seed = seed));
            rank.step(&mut reducer, 0)
        };
        for descriptor in ["RANDK", "QUANT:bits=2,rounding=stochastic"] {
            assert!(first_step(descriptor, None) != first_step(descriptor, None), "{descriptor}");
            assert!(first_step(descriptor, Some(5)) == first_step(descriptor, Some(5)), "{descriptor}");
        }
        assert!(first_step("RATE:bits=0.3", None) == first_step("RATE:bits=0.3", None));
    });
}

#[test]
fn a_low_budget_brings_low_rank_factors() {
    let (left, right) = (gaussian(1, 300, 1.0), gaussian(2, 400, 1.0));
    let gradient: Vec<f32> =
        left.iter().flat_map(|row| right.iter().map(move |column| row * column)).collect();
    let [unasked, refused] = ["RATE:bits=0.3", "RATE:bits=0.3,rank=0"].map(|descriptor| {
        let means = on_ranks(2, |rank| {
            let mut reducer = rank.reducer(descriptor, &[&[300, 400]], &Options::default());
            rank.average(&mut reducer, vec![gradient.clone()])
        });
        snr_db(&gradient, &means[0])
    });
    assert!(unasked > refused + 20.0, "{unasked} dB against {refused}");
}
