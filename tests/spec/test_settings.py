import pytest
from pydantic import DirectoryPath

from simhuman._util.settings import Placeholders


def test_an_error_that_quotes_a_placeholder_stays_the_agent_s_own():
    class Settings(pytest.importorskip("pydantic_settings").BaseSettings):
        shop_archive: DirectoryPath

    def load():
        raise RuntimeError(f"Nothing is in {Settings().shop_archive}.")

    with pytest.raises(RuntimeError, match="Nothing is in"):
        Placeholders(are_told=False).load(load)
