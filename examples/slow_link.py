"""Compares hooks across a rate-limited link, and plots loss against time.

sudo python examples/slow_link.py --out results

The loss at a step does not depend on timing, so each hook is trained in full on loopback, as by compare.py,
and then timed for a few steps at each rate. The hooks take turns, since a shared machine's speed drifts.
Runs that the folder already holds are not repeated.
"""

import dataclasses
import signal
import sys

import report
import runs
import training

HOOKS = ["powersgd:4", "powersgd:16", "RATE:bits=1.5", "RATE:bits=0.5", "RATE:bits=0.3"]


def main() -> None:
    parser = runs.parser(__doc__, ["large_transformer"], seeds=[1])
    parser.add_argument("--hooks", nargs="+", default=HOOKS, help=training.HOOKS)
    parser.add_argument("--mbit", nargs="+", type=int, default=[100, 1000], help="link rates to time")
    parser.add_argument("--timed-steps", type=int, default=20, help="steps timed in each turn")
    parser.add_argument("--turns", type=int, default=6, help="turns of each hook at each rate")
    args = parser.parse_args()
    if args.timed_steps <= report.SETTLING_STEPS:
        parser.error(f"--timed-steps must be above {report.SETTLING_STEPS}")
    if args.turns < 1:
        parser.error("--turns must be 1 or more")
    # Leave through the `with` blocks, so that the namespaces go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    whole = runs.chosen(args, args.hooks)
    timed = [
        dataclasses.replace(run, mbit=mbit, seed=run.seed + turn, steps=min(args.timed_steps, run.steps))
        for turn in range(args.turns)
        for mbit in args.mbit
        for run in whole
        if run.seed == args.seeds[0]
    ]
    results = [runs.result_of(run, args.out) for run in timed + whole]
    print(*report.tables(results), sep="\n\n")
    report.plot(results, args.out / "loss-against-time.svg")


if __name__ == "__main__":
    main()
