//! What all-reduce, reduce-scatter and all-gather give.

use gradpack::SimdLevel;

use super::*;

#[test]
fn two_to_eight_ranks_get_the_same_mean_on_either_route() {
    for (ranks, route) in (2..=8).flat_map(|ranks| ROUTES.map(|route| (ranks, route))) {
        for (descriptor, least_db) in [("EXACT", 130.0), ("QUANT:bits=8", 35.0), ("RATE:bits=6", 22.0)] {
            let means = on_ranks(ranks, |rank| {
                let mut reducer =
                    rank.reducer(descriptor, &SHAPES, &options(|options| options.route = route));
                rank.step(&mut reducer, 0);
                rank.step(&mut reducer, 1)
            });
            assert_identical(&means);
            let db = snr_db(&true_mean(ranks, 1), &means[0]);
            assert!(db > least_db, "{descriptor} by {route} on {ranks} ranks: {db} dB");
        }
    }
}

#[test]
fn replicas_agree_across_simd_levels_and_thread_counts() {
    let levels: Vec<_> = SimdLevel::available().collect();
    for (descriptor, route) in
        ["RATE:bits=1.5", "RATE:bits=0.3", "LOWRANK"].iter().flat_map(|it| ROUTES.map(|route| (it, route)))
    {
        assert_identical(&on_ranks(4, |rank| {
            rank.cx.set_simd(levels[rank.number % levels.len()]).unwrap();
            rank.cx.set_threads(1 + rank.number / 2).unwrap();
            let mut reducer = rank.reducer(descriptor, &SHAPES, &options(|options| options.route = route));
            (0..12).flat_map(|step| rank.step(&mut reducer, step)).collect()
        }));
    }
}

#[test]
fn the_caller_chooses_the_owners_of_reduce_scatter_and_all_gather() {
    let owners = [2, 0, 0, 2, 1];
    let gathered = on_ranks(3, |rank| {
        let mut reducer =
            rank.reducer("EXACT", &SHAPES, &options(|options| options.owners = Some(owners.into())));
        let given = gradients(&SHAPES, rank.number, 0);
        let mut tensors = given.clone();
        reducer.reduce_scatter(&mut arguments(&mut tensors), &mut rank.channels, &mut rank.cx).unwrap();
        for (index, owner) in owners.into_iter().enumerate().take(4) {
            assert_eq!(tensors[index] != given[index], owner == rank.number);
            assert_eq!(reducer.owned(index).count(), usize::from(owner == rank.number));
        }
        reducer.all_gather(&mut arguments(&mut tensors), &mut rank.channels, &mut rank.cx).unwrap();
        tensors.concat()
    });
    assert_identical(&gathered);
    assert!(snr_db(&true_mean(3, 0), &gathered[0]) > 130.0);
}

#[test]
fn reduce_scatter_averages_the_shards_that_the_planner_gave() {
    let owned = on_ranks(4, |rank| {
        let mut reducer = rank.reducer("NOOP", &SHAPES, &options(|options| options.route = Route::Scatter));
        let mut tensors = gradients(&SHAPES, rank.number, 0);
        reducer.reduce_scatter(&mut arguments(&mut tensors), &mut rank.channels, &mut rank.cx).unwrap();
        reducer.owned(0).flat_map(|range| range.clone().zip(tensors[0][range].to_vec())).collect::<Vec<_>>()
    });
    assert!(owned.iter().all(|shard| shard.len() == 96 * 80 / 4));
    let mean: std::collections::BTreeMap<_, _> = owned.into_iter().flatten().collect();
    assert!(
        mean.len() == 96 * 80
            && snr_db(&true_mean(4, 0)[..96 * 80], &mean.into_values().collect::<Vec<_>>()) > 130.0
    );
}

#[test]
fn feedback_delivers_a_steady_gradient_in_the_end() {
    for route in ROUTES {
        let db = |decay| {
            let totals = on_ranks(3, |rank| {
                let options = options(|options| (options.route, options.decay) = (route, Some(decay)));
                let mut reducer = rank.reducer("TOPK:ratio=0.2", &SHAPES, &options);
                let means: Vec<_> = (0..100).map(|_| rank.step(&mut reducer, 0)).collect();
                (0..means[0].len())
                    .map(|index| means.iter().map(|mean| mean[index] / 100.0).sum())
                    .collect::<Vec<f32>>()
            });
            snr_db(&true_mean(3, 0), &totals[0])
        };
        assert!(db(1.0) > 24.0 && db(0.0) < 8.0, "by {route}");
    }
}

#[test]
fn reduce_scatter_balances_by_sender_and_drops_an_overflow_everywhere() {
    let (shapes, owners): ([&[usize]; 2], _) = ([&[64, 64]; 2], vec![0, 1]);
    let tensors = |rank, step| {
        let mut tensors = gradients(&shapes, rank, step);
        tensors.iter_mut().for_each(|tensor| tensor[2048..].iter_mut().for_each(|value| *value *= 0.05));
        tensors
    };
    let small_rows_db = |balance| {
        on_ranks(2, |rank| {
            let options = options(|it| {
                (it.owners, it.balance, it.decay) = (Some(owners.clone()), Some(balance), Some(0.5))
            });
            let (mut reducer, mut means) = (rank.reducer("RATE:bits=4", &shapes, &options), Vec::new());
            for step in 0..120 {
                means = tensors(rank.number, step);
                means[0][0] += if (step, rank.number) == (50, 1) { f32::NAN } else { 0.0 };
                reducer.reduce_scatter(&mut arguments(&mut means), &mut rank.channels, &mut rank.cx).unwrap();
                assert_eq!(reducer.end_step(), step != 50);
            }
            let [a, b] = [0, 1].map(|sender| tensors(sender, 119).remove(rank.number));
            let expected: Vec<f32> = a.iter().zip(b).map(|(a, b)| (a + b) / 2.0).collect();
            snr_db(&expected[2048..], &means[rank.number][2048..])
        })
    };
    for (balanced, plain) in small_rows_db(true).into_iter().zip(small_rows_db(false)) {
        assert!(balanced > plain + 3.0, "{balanced} dB against {plain}");
    }
}

/// A rank reads its own frame from the symbols that it kept, and the others decode it.
#[test]
fn replicas_agree_on_many_chunks_with_planes_patches_and_empty_blocks() {
    let shapes: [&[usize]; 2] = [&[1100, 513], &[4099]];
    for (descriptor, route) in ["RATE:bits=9", "RATE:bits=0.95", "RATE:snr=10", "RATE:max_error=0.01"]
        .iter()
        .flat_map(|it| ROUTES.map(|route| (it, route)))
    {
        assert_identical(&on_ranks(2, |rank| {
            rank.cx.set_threads(1 + rank.number).unwrap();
            let mut reducer = rank.reducer(descriptor, &shapes, &options(|options| options.route = route));
            let step = |step| {
                let mut tensors = gradients(&shapes, rank.number, step);
                tensors[0].iter_mut().step_by(70_001).for_each(|value| *value *= 3000.0);
                tensors[0][100_000 * (1 + step)..][..270_000].fill(0.0);
                rank.average(&mut reducer, tensors)
            };
            (0..2).flat_map(step).collect()
        }));
    }
}

#[test]
fn a_large_matrix_is_balanced_and_coded_without_a_copy_of_it() {
    const SHAPE: &[usize] = &[2048, 2048];
    const STEPS: usize = 6;
    for (descriptor, lead) in [("RATE:bits=2", None), ("QUANT:bits=4", Some(0.3))] {
        assert_identical(&on_ranks(2, |rank| {
            let options = options(|options| (options.gradients, options.lead) = (true, lead));
            let mut reducer = rank.reducer(descriptor, &[SHAPE], &options);
            let (given, mut sum, mut copies) = (gradients(&[SHAPE], 0, 0), vec![0.0; SHAPE[0] * SHAPE[1]], 0);
            for _ in 0..STEPS {
                rank.cx = context();
                let mean = rank.average(&mut reducer, given.clone());
                sum.iter_mut().zip(mean).for_each(|(sum, mean)| *sum += mean / STEPS as f32);
                copies += usize::from(rank.cx.workspace_mut().size() >= size_of_val(&sum[..]));
            }
            // A sample misleads now and then.
            assert!(copies <= 1, "{descriptor} took a copy in {copies} steps");
            assert!(snr_db(&given[0], &sum) > 20.0, "{descriptor}");
            sum
        }));
    }
}
