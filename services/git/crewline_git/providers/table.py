"""The forges, by the names that users give them."""

from crewline_git.providers.forge import Forge
from crewline_git.providers.gitea import Gitea
from crewline_git.providers.github import GitHub
from crewline_git.providers.gitlab import GitLab

FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}
