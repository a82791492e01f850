"""Which results are ranked together, by what, and in which direction."""

import json
from pathlib import Path

import pytest

import udctoolbox
from udctoolbox.camera.model import Camera
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME
from udctoolbox.evaluation.results import write_result
from udctoolbox.metrics.base import Metric
from udctoolbox.metrics.flare import Flare
from udctoolbox.registry import GENERATORS, METRICS
from udctoolbox.restorers.diffusion import Diffusion


class Niqe(Metric):
    higher_is_better = False

    def forward(self, image, reference):
        return (image - reference).abs().mean((1, 2, 3))


def order(*entries, **options):
    (board,) = udctoolbox.leaderboard(list(entries), lpips=False, **options).boards
    return [row.name for row in board.rows if row.rank]


def edit(path, **changes):
    result = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({key: value for key, value in result.items() if value is not None}))


@pytest.fixture
def niqe_result(pairs, register):
    """Saved with a plugin that is no longer installed."""
    register(Niqe)
    write_result(udctoolbox.evaluate(pairs / "HQ", pairs, metrics=["niqe"]) | {"entry": "exact"}, "exact.json")
    del METRICS.module_dict["Niqe"]
    return "exact.json"


def test_a_saved_result_is_ranked_by_a_score_whose_metric_is_not_installed(udctool, pairs, niqe_result):
    assert order(niqe_result, rank_by="NIQE") == ["exact", INPUT_NAME]
    done = udctool(
        "leaderboard", niqe_result, pairs / "LQ", "--data", pairs, "--rank-by", "niqe", "--no-lpips", "-o", "b.html"
    )
    assert done.code == 0 and "unranked: has no niqe" in done.out


def test_a_format_1_result_needs_its_metric_or_a_direction(udctool, niqe_result, register):
    edit(niqe_result, format=1, higher_is_better=None)
    done = udctool("leaderboard", niqe_result, "--rank-by", "niqe")
    assert done.code == 2 and "whether higher is better" in done.err and "Did you mean" not in done.err
    register(Niqe)
    assert order(niqe_result, rank_by="niqe") == ["exact", INPUT_NAME]
    edit(niqe_result, higher_is_better={"niqe": True})
    assert order(niqe_result, rank_by="niqe") == [INPUT_NAME, "exact"]


def test_results_that_disagree_on_a_direction_or_lack_the_score_are_refused(niqe_result):
    Path("other.json").write_bytes(Path(niqe_result).read_bytes())
    edit("other.json", higher_is_better={"niqe": True})
    with pytest.raises(udctoolbox.InputError, match="different metrics"):
        order(niqe_result, "other.json", rank_by="niqe")
    with pytest.raises(udctoolbox.InputError, match="--metric CIEDE2000"):
        order(niqe_result, rank_by="ciede2000")


def test_the_metric_to_rank_by_is_computed_unasked(pairs):
    assert order(f"exact={pairs / 'HQ'}", data=pairs, rank_by="CIEDE2000") == ["exact", INPUT_NAME]


@pytest.mark.parametrize(
    ("name", "base", "key"),
    [("Psnr", Niqe, None), ("Mine", Niqe, "PSNR"), ("Wide", Flare, "flare_psnr"), ("Input", Niqe, None)],
)
def test_a_plugins_metric_cannot_take_a_name_that_is_in_use(pairs, register, name, base, key):
    register(type(name, (base,), {"key": key, "__module__": __name__}))
    assert order(f"exact={pairs / 'HQ'}", data=pairs, metrics=["psnr", "flare_psnr"]) == ["exact", INPUT_NAME]
    with pytest.raises(udctoolbox.InputError, match=f"{name} calls its score"):
        udctoolbox.evaluate(pairs / "HQ", pairs, metrics=[name])


def test_two_plugins_cannot_share_a_score(pairs, register):
    register(Niqe), register(type("Other", (Niqe,), {"key": "niqe", "__module__": __name__}))
    with pytest.raises(udctoolbox.InputError, match="as does the metric Other"):
        udctoolbox.evaluate(pairs / "HQ", pairs, metrics=["Niqe"])


@pytest.mark.parametrize(("protocol", "boards"), [("synth", 2), ("udc_sit", 2), ("udc2020", 1), ("standard", 1)])
def test_scores_from_before_the_rounding_are_ranked_apart(pairs, protocol, boards):
    for name in ("new.json", "old.json"):
        write_result(udctoolbox.evaluate(pairs / "LQ", pairs, protocol=protocol), name)
    edit("old.json", format=1, higher_is_better=None)
    standings = udctoolbox.leaderboard(["new.json", "old.json"])
    assert len(standings.boards) == boards and ("without rounding" in standings.markdown()) == (boards == 2)


@pytest.mark.parametrize("name", ["result.json", "result_masked.json"])
def test_a_released_result_of_format_2_is_ranked_with_its_stored_scores(name):
    path = Path(__file__).parents[1] / "released/format2" / name
    stored, standings = json.loads(path.read_text()), udctoolbox.leaderboard({"old": path}, rank_by="niqe")
    (board,) = standings.boards
    assert (board.protocol, board.higher_is_better) == (stored["protocol"], False)
    assert next(row.mean for row in board.rows if row.name == "old") == pytest.approx(stored["mean"])
    assert ("have a mask" in standings.markdown()) == ("masked" in name)


@pytest.mark.parametrize("saved", [False, True])
def test_pairs_that_a_camera_inside_a_sampler_was_fitted_to_count_as_seen(make_pairs, saved):
    pytest.importorskip("diffusers")
    camera = GENERATORS.build(dict(type="Camera", **Camera.example))
    data = make_pairs("set", 2, camera.frame_size)
    camera.info.training_data = [udctoolbox.evaluate(data / "LQ", data)["images"][1]["fingerprint"]]
    model = Diffusion(**Diffusion.example).use_sampler(dict(type="Posterior", camera=camera, steps=1, iterations=1))
    entry = udctoolbox.save(model, "posterior.safetensors") if saved else model
    assert udctoolbox.evaluate(entry, data)["seen_in_training"] == ["1"]
