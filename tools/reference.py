"""Writes the reference pages: docs/api/ from the protos, and docs/cli.md from the commands.

With `--check` it writes nothing, and fails if a page is out of date.
"""

import inspect
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import typer
from google.protobuf import descriptor_pb2 as pb
from grpc_tools import protoc

from crewline.common.v1 import identity_pb2
from crewline_cli.main import SECTIONS, app
from crewline_common.enums import enum_word

ROOT = Path(__file__).resolve().parent.parent
GENERATED = "<!-- From here on, `make reference` writes this page. -->"


def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        lines = [headers, ["---"] * len(headers), *rows]
        cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
        yield "\n".join(f"| {' | '.join(line)} |" for line in cells)


def compiled_protos() -> list[pb.FileDescriptorProto]:
    with tempfile.NamedTemporaryFile() as output:
        includes = [f"-I{ROOT / 'proto'}", f"-I{files('grpc_tools') / '_proto'}"]
        options = [f"--descriptor_set_out={output.name}", "--include_source_info"]
        sources = sorted(map(str, ROOT.glob("proto/**/*.proto")))
        if protoc.main(["protoc", *includes, *options, *sources]):
            sys.exit("The protos don't compile.")
        return sorted(pb.FileDescriptorSet.FromString(output.read()).file, key=lambda f: f.name)


class ProtoFile:
    def __init__(self, file: pb.FileDescriptorProto) -> None:
        self.file = file
        self._comments = {
            tuple(place.path): " ".join((place.leading_comments or place.trailing_comments).split())
            for place in file.source_code_info.location
        }

    def _each(self, parent: Any, field: str, path: tuple[int, ...] = ()) -> Iterator[Any]:
        """The items of a repeated field of a descriptor, with their comments and their paths."""
        for index, item in enumerate(getattr(parent, field)):
            own = (*path, parent.DESCRIPTOR.fields_by_name[field].number, index)
            yield item, self._comments.get(own, ""), own

    def services(self) -> Iterator[str]:
        for service, comment, path in self._each(self.file, "service"):
            yield from (f"## {service.name}", comment)
            rows = [
                [self._signature(method), callers(method), about]
                for method, about, _ in self._each(service, "method", path)
            ]
            yield from table(["RPC", "Who may call", "Notes"], rows)

    def types(
        self, parent: Any = None, path: tuple[int, ...] = (), outer: str = ""
    ) -> Iterator[str]:
        field = "nested_type" if parent else "message_type"
        for message, comment, own in self._each(parent or self.file, field, path):
            if not message.options.map_entry:
                rows = [
                    [f"`{each.name}`", self._type(each, message), about]
                    for each, about, _ in self._each(message, "field", own)
                ]
                yield from (f"### {outer}{message.name}", comment or ("" if rows else "Empty."))
                yield from table(["Field", "Type", "Notes"], rows)
                yield from self.types(message, own, f"{outer}{message.name}.")
        for enum, comment, own in self._each(parent or self.file, "enum_type", path):
            rows = [[f"`{each.name}`", about] for each, about, _ in self._each(enum, "value", own)]
            yield from (f"### {outer}{enum.name}", comment, *table(["Value", "Notes"], rows))

    def _signature(self, method: pb.MethodDescriptorProto) -> str:
        request = "stream " * method.client_streaming + self._link(method.input_type, "request")
        reply = "stream " * method.server_streaming + self._link(method.output_type, "response")
        return f"`{method.name}` {request} → {reply}"

    def _type(self, field: pb.FieldDescriptorProto, message: pb.DescriptorProto) -> str:
        for entry in message.nested_type:
            if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
                return "map of {} to {}".format(*(self._type(each, entry) for each in entry.field))
        scalar = pb.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        name = self._link(field.type_name) if field.type_name else scalar
        if field.label == field.LABEL_REPEATED:
            return f"list of {name}"
        if field.proto3_optional:
            return f"optional {name}"
        if field.HasField("oneof_index"):
            return f"{name}, as one of `{message.oneof_decl[field.oneof_index].name}`"
        return name

    def _link(self, full_name: str, text: str = "") -> str:
        if not full_name.startswith(".crewline."):
            return f"`{full_name[1:]}`"
        _, _, package, _, name = full_name.split(".", 4)
        page = "" if self.file.package.split(".")[1] == package else f"{package}.md"
        return f"[{text or name}]({page}#{name.replace('.', '').lower()})"


def callers(method: pb.MethodDescriptorProto) -> str:
    access = method.options.Extensions[identity_pb2.access]
    role = enum_word(identity_pb2.Role, access.role)
    allowed = {
        role: access.role,
        "any user": access.any_user,
        "project token": access.project_tokens,
    }
    return ", ".join([*filter(allowed.get, allowed), *(f"`{name}`" for name in access.services)])


def api_pages() -> dict[Path, list[str]]:
    packages: dict[str, list[ProtoFile]] = {}
    for file in compiled_protos():
        packages.setdefault(file.package, []).append(ProtoFile(file))
    return {
        ROOT / "docs" / "api" / f"{package.split('.')[1]}.md": [
            GENERATED,
            f"# {package}",
            "[Calling the services](../api.md) covers tokens, errors and retries. Under "
            '"Who may call", a role is the least that a user needs. A name in code is a service.',
            *(block for file in members for block in file.services()),
            "## Types",
            *(block for file in members for block in file.types()),
        ]
        for package, members in packages.items()
    }


def _placeholder(argument: Any) -> str:
    name = (argument.metavar or argument.name).strip("[].").upper() + "..." * (argument.nargs < 0)
    return name if argument.required else f"[{name}]"


def _of_one(name: str) -> str:
    """Typer writes the type of what may be repeated as `<list[str]>`."""
    return re.sub(r"<list\[(.*)\]>", r"<\1>", name)


def command_blocks(command: Any, context: typer.Context, words: str) -> Iterator[str]:
    children = getattr(command, "commands", {})
    if command.hidden:
        return
    if not children or command.invoke_without_command:
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        pieces = (_placeholder(each) for each in arguments)
        yield f"### `{' '.join([words, *pieces])}`"
        yield inspect.cleandoc(command.help or "").replace("\b\n", "")
        records = [each.get_help_record(context) for each in command.params]
        rows = [
            [
                f"`{re.sub(r' <(str|path)>| ?[][]', '', _of_one(name))}`",
                about.removesuffix("[required]"),
            ]
            for name, about in filter(None, records)
            if about not in ("", "[required]") and not name.startswith(("--json", "-p, --project"))
        ]
        yield from table(["Argument", "Meaning"], rows)
        flags = {flag for each in command.params for flag in each.opts}
        if common := [f"`{flag}`" for flag in ("--project", "--json") if flag in flags]:
            yield f"Takes {' and '.join(common)}."
    for name, child in children.items():
        yield from command_blocks(child, context, f"{words} {name}")


def cli_page() -> dict[Path, list[str]]:
    page = ROOT / "docs" / "cli.md"
    root: Any = typer.main.get_command(app)
    context = typer.Context(root)
    blocks = [page.read_text().partition(GENERATED)[0].strip(), GENERATED]
    for title, section in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in section:
            blocks += command_blocks(root.get_command(context, name), context, f"crewline {name}")
    return {page: blocks}


def main() -> None:
    for path, blocks in (api_pages() | cli_page()).items():
        text = "\n\n".join(filter(None, blocks)) + "\n"
        if "--check" not in sys.argv:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date. Run `make reference`.")


if __name__ == "__main__":
    main()
