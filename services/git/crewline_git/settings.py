from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, PositiveFloat, PositiveInt, SecretStr

from crewline_common.errors import CrewlineError
from crewline_common.settings import ServiceSettings
from crewline_git.providers.addresses import plain_url


def _forge_url(text: str) -> str:
    try:
        return plain_url(text)
    except CrewlineError as error:
        raise ValueError(error.message) from None


class ForgeSettings(BaseModel, extra="forbid"):
    provider: Literal["github", "gitlab", "gitea"]
    oauth_client_id: str = ""
    oauth_client_secret: SecretStr = SecretStr("")


class Settings(ServiceSettings):
    data_dir: Path
    master_key: SecretStr
    previous_master_key: SecretStr | None = None
    oauth_state_secret: SecretStr
    forges: dict[Annotated[str, AfterValidator(_forge_url)], ForgeSettings] = {}  # noqa: RUF012
    """By URL. In production, users can connect only these and the public ones."""
    forge_poll_seconds: PositiveFloat = 20
    max_upload_bytes: PositiveInt = 8 * 2**30
