"""What mclust makes of the fourteen models. With R and mclust installed, this writes the numbers:

python -m tests.mixture.mclust_reference
"""

import json
from pathlib import Path

import numpy as np
from scipy import special

from jaxclust import datasets
from jaxclust.mixture.covariance.models import NAMES
from tests.oracles import blobs, log_joint, start_at

NUMBERS = Path(__file__).with_suffix(".json")


def cases():
    """Each table, and a start on its first rows with the columns' own variances."""
    X, labels = blobs(600, 5, 3, gap=5)
    uneven = X * (1 + 0.4 * labels[:, None]) * [1, 300, 0.05, 8, 2]
    tables = {"faithful": (datasets.load_faithful(), 2), "uneven units": (uneven, 3)}
    return {name: (X, start_at(X[:k], X.var(0))) for name, (X, k) in tables.items()}


def main():
    from bench.peers.mclust import Mclust

    with Mclust() as peer:
        found = {"mclust": peer.ask('format(packageVersion("mclust"))')[0]}
        for case, (X, start) in cases().items():
            peer.load(special.softmax(log_joint(start, X), axis=1))
            peer.ask("z <- X; 0")
            peer.load(X)
            found[case] = {}
            for name in NAMES:
                *totals, n_parameters = peer.ask(
                    f'm <- mstep(X, "{name}", z); format(digits = 10, c('
                    f'estep(X, "{name}", m$parameters)$loglik, '
                    f'me(X, "{name}", z, control = emControl(tol = 1e-9))$loglik, '
                    f'nMclustParams("{name}", ncol(X), ncol(z))))'
                )
                first, last = np.round(np.array(totals, float) / len(X), 6).tolist()
                found[case][name] = [first, last, round(float(n_parameters))]
    found["columns"] = ["mean log-likelihood after one step", "at convergence", "parameters"]
    NUMBERS.write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
