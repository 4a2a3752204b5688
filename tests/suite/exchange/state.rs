//! Saving and restoring a reducer.

use super::*;

#[test]
fn a_restored_run_continues_bit_for_bit() {
    for descriptor in ["RATE:bits=2", "RATE:bits=0.5,rank=2", "LOWRANK:rank=2", "THRESHOLD:threshold=0.5"] {
        for route in ROUTES {
            on_ranks(3, |rank| {
                let options = options(|options| options.route = route);
                let [mut unbroken, mut resumed, mut fresh] =
                    [(); 3].map(|()| rank.reducer(descriptor, &SHAPES, &options));
                (0..4).for_each(|step| drop(rank.step(&mut unbroken, step)));
                resumed.restore(&unbroken.save()).unwrap();
                for step in 4..7 {
                    let expected = rank.step(&mut unbroken, step);
                    assert!(rank.step(&mut resumed, step) == expected, "{descriptor} by {route}");
                    assert!(rank.step(&mut fresh, step) != expected, "{descriptor} by {route}");
                }
            });
        }
    }
}

/// Each rank's state after a few steps.
fn saved_states(ranks: usize, descriptor: &str, route: Route) -> Vec<Vec<u8>> {
    on_ranks(ranks, |rank| {
        let mut reducer = rank.reducer(descriptor, &SHAPES, &options(|options| options.route = route));
        for step in 0..20 {
            let mut tensors = gradients(&SHAPES, rank.number, step);
            tensors[0][..800].iter_mut().for_each(|value| *value *= 10.0);
            rank.average(&mut reducer, tensors);
        }
        reducer.save()
    })
}

#[test]
fn another_rank_count_budget_or_route_keeps_what_applies() {
    for (saved_route, route) in ROUTES.into_iter().flat_map(|saved| ROUTES.map(|route| (saved, route))) {
        let saved = saved_states(2, "RATE:bits=1", saved_route);
        // The third rank gets the first one's state, or none.
        for third in [Some(&saved[0]), None] {
            assert_identical(&on_ranks(3, |rank| {
                let mut reducer =
                    rank.reducer("RATE:bits=9", &SHAPES, &options(|options| options.route = route));
                let state = saved.get(rank.number).or(third);
                state.inspect(|state| reducer.restore(state).unwrap());
                let stats = reducer.stats();
                assert_eq!(
                    (stats.steps, stats.residual_norm > 0.0),
                    (state.map_or(0, |_| 20), rank.number < 2)
                );
                // The coarser budget's residual and lead take some steps to die out.
                (0..24).for_each(|step| drop(rank.step(&mut reducer, step)));
                let mean = rank.step(&mut reducer, 24);
                assert!(snr_db(&true_mean(3, 24), &mean) > 30.0);
                mean
            }));
        }
    }
}

#[test]
fn another_model_s_state_or_a_damaged_one_is_refused_and_changes_nothing() {
    let saved = saved_states(1, "RATE:bits=1", Route::Auto).remove(0);
    on_ranks(1, |rank| {
        assert_fails(
            rank.reducer("RATE:bits=1", &SHAPES[1..], &Options::default()).restore(&saved),
            "another model",
        );
        let mut reducer = rank.reducer("RATE:bits=1", &SHAPES, &Options::default());
        rank.step(&mut reducer, 0);
        let before = reducer.save();
        for place in (0..saved.len()).step_by(997) {
            let mut damaged = saved.clone();
            damaged[place] ^= 4;
            assert!(reducer.restore(&damaged).is_err() && reducer.restore(&saved[..place]).is_err());
        }
        assert!(reducer.save() == before);
    });
}
