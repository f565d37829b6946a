"""Write the bundled example as Parquet shards, and score them on a local Dask cluster."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import deteval
from deteval.integrations import dask

EXAMPLE = Path(__file__).parents[1] / "fixtures" / "example"
SHARDS = 4
ON_LOOPBACK = dict(host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})


def write_shards(records: list[dict], folder: Path) -> Path:
    """Rows are dealt in turn, so every image spans several files."""
    folder.mkdir()
    for shard in range(SHARDS):
        pq.write_table(pa.Table.from_pylist(records[shard::SHARDS]), folder / f"part-{shard}.parquet")
    return folder


def main() -> None:
    objects = json.loads((EXAMPLE / "truth.json").read_text())["annotations"]
    results = json.loads((EXAMPLE / "predictions.json").read_text())
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, **ON_LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        truth, predictions = write_shards(objects, Path(folder, "truth")), write_shards(results, Path(folder, "found"))
        result = dask.evaluate(truth, predictions, client=client)
        print(result)
        if result.to_dict()["metrics"] == deteval.evaluate(truth, predictions).to_dict()["metrics"]:
            print("One process gives the same to the last bit.")


if __name__ == "__main__":
    main()
