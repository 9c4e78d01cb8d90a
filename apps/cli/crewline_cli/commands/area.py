"""`crewline area`: how many agents of each kind work at once."""

from typing import Annotated

import typer

from crewline.gates.v1 import areas_pb2 as pb
from crewline.gates.v1.areas_pb2_grpc import AreaServiceStub
from crewline_cli.install import connect
from crewline_cli.output import Json, emit, say, table
from crewline_cli.projects import ProjectOption, choose_project

app = typer.Typer()


@app.command("list")
def list_command(project: ProjectOption = None, as_json: Json = False) -> None:
    """List the areas, with their agents and limits."""
    install = connect()
    request = pb.ListAreasRequest(project_id=choose_project(install, project).id)
    areas = install.stub(AreaServiceStub).ListAreas(request).areas
    if as_json:
        emit(list(areas))
    else:
        rows = [
            (each.name, each.max_parallel, each.lead, ", ".join(each.members)) for each in areas
        ]
        table(["area", "at once", "lead", "members"], rows)


@app.command()
def limit(
    area: Annotated[str, typer.Argument(help="dev, qa or infra.")],
    agents: Annotated[int, typer.Argument(min=1, max=100)],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Set how many of an area's agents may run at once."""
    install = connect()
    request = pb.SetAreaLimitRequest(
        project_id=choose_project(install, project).id, area=area.lower(), max_parallel=agents
    )
    changed = install.stub(AreaServiceStub).SetAreaLimit(request).area
    say(f"The limit of {changed.name} is {changed.max_parallel} at once.")
    if as_json:
        emit(changed)
