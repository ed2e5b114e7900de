"""Time every feature through each interface, beside what a user would run instead.

python -m benchmarks.speed [PART ...] [--only TEXT] [--seed 0] [--results FILE]

`peers` needs benchmarks/install_peers.sh, and intRinsic's fit takes a quarter of an hour. With
--results, rows that are already in that file are not measured again.
"""

import warnings

import pandas as pd

from benchmarks.arguments import parse_arguments
from benchmarks.results_file import load_results, save_results
from benchmarks.speed import features, processes

PARTS = {
    "features": features.generate_interface_measurements,
    "shapes": features.generate_shape_measurements,
    "command": processes.generate_command_measurements,
    "memory": processes.generate_memory_measurements,
    "cluster": processes.generate_cluster_measurements,
    "peers": processes.generate_peer_measurements,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, only="", seed=0, results=None)
    warnings.simplefilter("ignore")
    results = load_results(arguments.results)
    for part in arguments.parts:
        rows = {}
        for name, measure in PARTS[part](arguments.seed):
            if arguments.only not in name:
                continue
            if name not in results:
                results[name] = measure()
                save_results(arguments.results, results)
            rows[name] = results[name]
        print(part, pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format), sep="\n")


if __name__ == "__main__":
    main()
