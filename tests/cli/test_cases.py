"""The files of ../shared/cases, each saved as some real program saves it."""

import json

import pytest
from drafting import init, left_out, losses, role, train_text
from program import SHARED, expect_error, metrics, run, try_train

FOLDER = SHARED / "cases"
CASES = json.loads((FOLDER / "cases.json").read_text()) if FOLDER.is_dir() else {}
ABSENT = pytest.mark.skip(reason="../shared/cases is absent")

# The key that a config for the clean file lacks, where the saved file alone is ambiguous.
CURES = {
    "list-comma": ("separator", ","),
    "list-space": ("separator", " "),
    "latin1-declared": ("encoding", "latin1"),
    "no-header": ("columns", ["click", "user_id", "city", "member", "price", "tags", "page"]),
    "label-rating": ("positive", ">=4"),
}
CURES["separator-colons"] = CURES["no-header"]


def cases(wanted):
    names = [name for name, case in CASES.items() if wanted(case)]
    return pytest.mark.parametrize("name", names if CASES else [pytest.param("", marks=ABSENT)])


def is_plain(case):
    return not {"refused", "categorical", "left_out", "predict"} & case.keys()


def saved(name):
    return FOLDER / name / CASES[name]["data"]


def init_arguments(name):
    return [saved(name), "--label", "click", *CASES[name].get("init", [])]


@pytest.fixture(scope="module")
def clean_run(tmp_path_factory):
    """Gives the folder of init's config for a case's clean file, and of its run."""
    folders = {}

    def find(name):
        clean = FOLDER / name / "clean.csv"
        clean = clean if clean.exists() else FOLDER / "list-python" / "clean.csv"
        content = clean.read_bytes()
        if content not in folders:
            folders[content] = tmp_path_factory.mktemp("clean")
            train_text(init(clean, "--label", "click"), folders[content])
        return folders[content]

    return find


def try_clean_config(folder, name, out, *options):
    data = f"data.train={json.dumps(str(saved(name)))}"
    return try_train(folder / "config.yaml", out, "--threads", 1, "--set", data, *options)


@cases(is_plain)
def test_inits_config_trains_as_the_clean_file_does(tmp_path, clean_run, name):
    assert losses(init(*init_arguments(name)), tmp_path) == metrics(clean_run(name) / "run")


@cases(is_plain)
def test_the_clean_files_config_gives_its_result_or_names_the_cure(tmp_path, clean_run, name):
    folder = clean_run(name)
    result = try_clean_config(folder, name, tmp_path / "run")
    if name in CURES:
        key, value = CURES[name]
        expect_error(result, 0, 2, saved(name).name, key)
        features = json.loads((folder / "run" / "run.json").read_text())["config"]["features"]
        tags = [feature["column"] for feature in features].index("tags")
        section = f"features.{tags}" if key == "separator" else "data"
        cure = ["--set", f"{section}.{key}={json.dumps(value)}", "--overwrite"]
        result = try_clean_config(folder, name, tmp_path / "run", *cure)
    assert result.statuses == [0], result.err
    assert metrics(tmp_path / "run") == metrics(folder / "run")


@cases(lambda case: "refused" in case and "predict" not in case)
def test_init_and_training_both_refuse_a_damaged_file(tmp_path, clean_run, name):
    words = CASES[name]["refused"]
    result = run("init", *init_arguments(name))
    expect_error(result, 0, 2, *words)
    assert result.out == ""
    expect_error(try_clean_config(clean_run(name), name, tmp_path / "run"), 0, 2, *words)


@cases(lambda case: "categorical" in case or "left_out" in case)
def test_init_judges_the_extra_column(tmp_path, name):
    case, text = CASES[name], init(*init_arguments(name))
    if "categorical" in case:
        assert role(text, case["categorical"]) == "categorical"
    assert list(left_out(text)) == ([case["left_out"]] if "left_out" in case else [])
    assert "test_auc" in losses(text, tmp_path)[-1]


@cases(lambda case: "predict" in case)
def test_predict_keeps_rows_and_predictions_together(clean_run, name):
    case, folder = CASES[name], clean_run(name)
    model = [folder / "config.yaml", folder / "run", "--threads", 1]
    result = run("predict", *model, "--data", saved(name), *case["predict"])
    if "refused" in case:
        expect_error(result, 0, 2, *case["refused"])
    else:
        assert result.statuses == [0], result.err
        assert len(result.out.splitlines()) == case["lines"]
