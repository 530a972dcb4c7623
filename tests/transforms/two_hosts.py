"""One of two processes on loopback. It hands JAX only its own half of the rows."""

import json
import sys

import jax
from jax.sharding import NamedSharding, PartitionSpec


def main(address, index):
    jax.distributed.initialize(
        address,
        2,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, mixture
    from tests.transforms.calls import CLASSES, STARTS, X

    mesh = jax.make_mesh((2,), ("rows",))
    rows, y = (
        jax.make_array_from_process_local_data(
            NamedSharding(mesh, PartitionSpec("rows")), whole[300 * index :][:300]
        )
        for whole in (X, CLASSES)
    )
    assert not rows.is_fully_addressable
    results = [
        float(mixture.em(STARTS, rows, n_steps=3, mesh=mesh)[1].sum()),
        KMeans(3, patience=0, mesh=mesh).fit(rows).inertia_,
        GaussianMixture(3, random_state=0, n_init=1, mesh=mesh).fit(rows).bic(rows),
        GAKREM(1, 4, "diag", random_state=0, patience=1, population_size=4, mesh=mesh)
        .fit(rows)
        .criterion_,
        DirectedSegmentation(max_regions=3, random_state=0, mesh=mesh).fit(rows, y).score_,
    ]
    print(f"\n{json.dumps(results)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
