"""Trains with each hook on loopback, and prints its held-out loss and bytes against plain DDP's.

python examples/compare.py --out results

Runs that the folder already holds are not repeated.
"""

import report
import runs
import training

HOOKS = ["RATE:bits=1.5", "RATE:bits=0.5", "RATE:bits=0.3"]


def main() -> None:
    parser = runs.parser(__doc__, ["transformer", "cnn", "large_transformer"], seeds=[1, 2, 3])
    parser.add_argument("--hooks", nargs="+", default=HOOKS, help=training.HOOKS)
    args = parser.parse_args()
    results = [runs.result_of(run, args.out) for run in runs.chosen(args, args.hooks)]
    print(*report.tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
