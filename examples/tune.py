"""Holds the hook's defaults against their neighbours, on models and seeds that no reported run uses.

python examples/tune.py --out tuning --bits 0.3

Each row changes one setting and leaves the others to the hook. The one exception is a row for every pair of
--components and --decays, because low rank and full feedback help only together.
"""

import itertools

import report
import runs


def main() -> None:
    parser = runs.parser(__doc__, ["tuning_transformer", "tuning_cnn"], seeds=[100, 101])
    parser.add_argument("--bits", nargs="+", type=float, default=[1.5, 0.5, 0.3])
    parser.add_argument("--components", nargs="*", type=int, default=[0, 8, 32], help="values of rank=")
    parser.add_argument("--decays", nargs="*", type=float, default=[0.5, 0.9, 1.0])
    parser.add_argument("--options", nargs="*", default=["balance=False", "lead=0"], help="as NAME=VALUE")
    args = parser.parse_args()
    components = ["", *(f",rank={count}" for count in args.components)]
    decays = ["", *(f" decay={decay:g}" for decay in args.decays)]
    changes = [*map("".join, itertools.product(components, decays)), *(f" {pair}" for pair in args.options)]
    hooks = [f"RATE:bits={bits:g}{change}" for bits in args.bits for change in changes]
    results = [runs.result_of(run, args.out) for run in runs.chosen(args, hooks)]
    print(*report.tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
