import pytest
import tiny
from typer.testing import CliRunner

from hf_ctg.cli import app
from hf_ctg.packs.storage import load_base


@pytest.fixture
def model():
    return tiny.make_model()


@pytest.fixture(scope="session")
def base_folder(tmp_path_factory):
    return tiny.save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture
def pack_folder(tmp_path, base_folder):
    model = tiny.make_model(base=load_base(base_folder))
    model.save_pretrained(tmp_path / "pack")
    return tmp_path / "pack"


@pytest.fixture
def cli():
    """Runs `hf-ctg`. Only SystemExit is caught, so a traceback fails the test."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result

    return run
