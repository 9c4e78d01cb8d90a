"""The gateway against real `ollama`, `llama-server` and `fastembed`. Run by `make test-real`.

The first run downloads 3.5 GB of weights from Hugging Face and converts them into `.tools`.
"""

import json
import math
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import openai
import pytest
from huggingface_hub import snapshot_download

from crewline.llm.v1.catalog_pb2 import AddModelRequest, SetModelsActiveRequest, SyncModelsRequest
from crewline.llm.v1.catalog_pb2_grpc import CatalogServiceStub
from crewline.llm.v1.providers_pb2 import SetProviderRequest
from crewline.llm.v1.providers_pb2_grpc import ProviderServiceStub
from harness import eventually

pytestmark = pytest.mark.timeout(1800)

STORE = Path(os.environ["CREWLINE_TOOLS_DIR"]) / "models"
WINDOW = 1024

# SmolLM2's own template has no place for tools, so each server is given one that has.
OLLAMA_TEMPLATE = """{{ if .Tools }}<|im_start|>system
You have these tools: {{ .Tools }}
Call one with <tool_call>{"name": "NAME", "arguments": {...}}</tool_call><|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ if eq .Role "tool" }}user{{ else }}{{ .Role }}{{ end }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
JINJA_TEMPLATE = """{% if tools %}<|im_start|>system
You have these tools: {{ tools | tojson }}
Call one with <tool_call>{"name": "NAME", "arguments": {...}}</tool_call><|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ "user" if m.role == "tool" else m.role }}
{{ m.content or "" }}{% for call in m.tool_calls or [] %}<tool_call>\
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": CITY}


@contextmanager
def serving(command, ready_path):
    """Runs a server on a free loopback port, which takes the place of PORT."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    origin = f"http://127.0.0.1:{port}"

    def ready():
        if server.poll() is not None:
            raise RuntimeError(f"{command[0]} exited with {server.returncode}.")
        try:
            return urlopen(origin + ready_path).status == 200
        except OSError:
            return False

    arguments = [port if part == "PORT" else str(part) for part in command]
    with subprocess.Popen(arguments, env=ollama_environment(origin)) as server:
        try:
            eventually(ready, timeout=300)
            yield origin
        finally:
            server.terminate()


def ollama_environment(origin):
    return os.environ | {"HOME": str(STORE), "OLLAMA_HOST": origin, "OLLAMA_NO_CLOUD": "1"}


def manifest(name):
    return next(STORE.glob(f".ollama/models/manifests/*/library/{name}/latest"), None)


def weights(name):
    """The GGUF file that Ollama made, which `llama-server` reads too."""
    layers = json.loads(manifest(name).read_text())["layers"]
    digest = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return STORE / ".ollama/models/blobs" / digest.replace(":", "-")


def move_pooling_up(folder):
    """Ollama flattens the folders, so the two files named `config.json` must be one."""
    config, pooling, modules = (
        folder / name for name in ("config.json", "1_Pooling/config.json", "modules.json")
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | json.loads(pooling.read_text())))
    modules.write_text(modules.read_text().replace("1_Pooling", "."))
    pooling.unlink()


def convert(origin, name, repository, settings="", *flags):
    with tempfile.TemporaryDirectory(dir=STORE) as scratch:
        folder = Path(scratch, "model")
        files = ["*.json", "*.txt", "model.safetensors"]
        shutil.copytree(snapshot_download(repository, allow_patterns=files), folder)
        if (folder / "1_Pooling").exists():
            move_pooling_up(folder)
        Path(scratch, "Modelfile").write_text(f"FROM ./model\n{settings}")
        command = ["ollama", "create", name, *flags]
        subprocess.run(command, cwd=scratch, env=ollama_environment(origin), check=True)


@pytest.fixture(scope="module")
def ollama():
    STORE.mkdir(parents=True, exist_ok=True)
    with serving(["ollama", "serve"], "/api/tags") as origin:
        if not manifest("smol"):
            settings = f'TEMPLATE """{OLLAMA_TEMPLATE}"""\nPARAMETER num_ctx {WINDOW}'
            convert(origin, "smol", "HuggingFaceTB/SmolLM2-1.7B-Instruct", settings, "-q", "q8_0")
        if not manifest("minilm"):
            convert(origin, "minilm", "sentence-transformers/all-MiniLM-L6-v2")
        yield origin


def llama_server(name, *flags):
    model = ["--model", weights(name), "--alias", f"{name}:latest", "--offline"]
    return serving(
        ["llama-server", "--host", "127.0.0.1", "--port", "PORT", *model, *flags], "/health"
    )


@pytest.fixture(scope="module")
def llama_chat(ollama):
    flags = ["--ctx-size", WINDOW, "--parallel", 1, "--jinja", "--chat-template", JINJA_TEMPLATE]
    with llama_server("smol", *flags) as origin:
        yield f"{origin}/v1"


@pytest.fixture(scope="module")
def llama_embeddings(ollama):
    with llama_server("minilm", "--embeddings") as origin:
        yield f"{origin}/v1"


@pytest.fixture
def switch_on(request, owner, workspace):
    def run(provider, server, name, **unlisted):
        """Syncs, as a user would. `unlisted` is what the server doesn't say of its model."""
        model, catalog = f"{provider}/{name}", owner.client(CatalogServiceStub)
        if server:
            owner.client(ProviderServiceStub).SetProvider(
                SetProviderRequest(provider=provider, base_url=request.getfixturevalue(server))
            )
        sync = SyncModelsRequest(workspace_id=workspace.id, providers=[provider])
        assert catalog.SyncModels(sync).providers[0].error == ""
        catalog.SetModelsActive(
            SetModelsActiveRequest(workspace_id=workspace.id, models=[model], active=True)
        )
        if provider == "openai-compatible":
            catalog.AddModel(AddModelRequest(workspace_id=workspace.id, model=model, **unlisted))
        return model

    return run


@pytest.fixture(
    params=[("ollama", "ollama"), ("openai-compatible", "llama_chat")], ids=lambda p: p[1]
)
def ask(request, client, switch_on):
    model = switch_on(*request.param, "smol:latest", supports_tool_calling=True)

    def run(messages, *, stream=False, **options):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        options = {
            "model": model,
            "messages": messages,
            "temperature": 0,
            "max_tokens": 60,
        } | options
        if model.startswith("ollama/"):  # It can't be made to call a tool.
            options.pop("tool_choice", None)
        if not stream:
            return client.chat.completions.create(**options)
        with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as s:
            return s.until_done().current_completion_snapshot

    return run


each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


@each_way
def test_text_and_exact_usage(ask, ledger, stream):
    reply = ask("What is the capital of France? Answer in one word.", stream=stream)
    assert "Paris" in reply.choices[0].message.content
    assert reply.choices[0].finish_reason == "stop"
    [row] = ledger()
    assert not row.usage.estimated
    assert row.usage.input_tokens == reply.usage.prompt_tokens > 10


def test_the_output_limit_holds(ask):
    reply = ask("Count from one to fifty.", max_tokens=5)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 5)


@each_way
def test_a_tool_call_goes_there_and_back(ask, stream):
    messages = [{"role": "user", "content": "Call get_weather for the city of Lisbon."}]
    tools = [{"type": "function", "function": WEATHER}]
    choice = ask(messages, tools=tools, tool_choice="required", stream=stream).choices[0]
    call = choice.message.tool_calls[0]
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Lisbon"}

    def prompt_tokens(result):
        answer = {"role": "tool", "tool_call_id": call.id, "content": result}
        history = [*messages, choice.message, answer]
        return ask(history, tools=tools, max_tokens=1).usage.prompt_tokens

    # So small a model may ignore the result, but the count shows that it was given it.
    assert prompt_tokens("sun" + " and" * 10) - prompt_tokens("sun") == 10


@each_way
def test_a_full_window_is_an_error(ask, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        ask("lighthouse " * WINDOW, stream=stream)
    assert caught.value.code == "context_length_exceeded"


def test_ollama_says_when_a_model_is_missing(client, switch_on, owner, workspace):
    switch_on("ollama", "ollama", "smol:latest")
    absent = AddModelRequest(workspace_id=workspace.id, model="ollama/absent")
    owner.client(CatalogServiceStub).AddModel(absent)
    with pytest.raises(openai.NotFoundError, match="model 'absent' not found"):
        client.chat.completions.create(
            model=absent.model, messages=[{"role": "user", "content": "Hi"}]
        )


@pytest.mark.rule("RN-191")
@pytest.mark.parametrize(
    ("provider", "server", "name"),
    [
        ("ollama", "ollama", "minilm:latest"),
        ("openai-compatible", "llama_embeddings", "minilm:latest"),
        ("fastembed", None, "Xenova/all-MiniLM-L6-v2"),
    ],
)
def test_embeddings_put_like_meanings_together(client, switch_on, provider, server, name):
    model = switch_on(provider, server, name, supports_embeddings=True)
    texts = ["I forgot my password", "Reset the login credentials", "Bake the bread for an hour"]
    reply = client.embeddings.create(model=model, input=texts)
    forgot, reset, bread = (row.embedding for row in reply.data)
    assert len(forgot) == 384
    assert math.dist(forgot, reset) < math.dist(forgot, bread)
    assert (reply.usage.estimated, reply.usage.prompt_tokens > 15) == (False, True)


@pytest.mark.rule("RN-189")
def test_fastembed_reads_a_text_past_its_models_window(client, switch_on):
    model = switch_on("fastembed", None, "Xenova/all-MiniLM-L6-v2", supports_embeddings=True)
    start, password, bread = "The sky is blue. " * 150, "Reset my password. ", "Bake the bread. "
    texts = [start + password * 300, password, start + bread * 300, "密码" * 2000]
    reply = client.embeddings.create(model=model, input=texts)
    about_password, asked, about_bread, _ = vectors = [row.embedding for row in reply.data]
    assert math.dist(asked, about_password) < math.dist(asked, about_bread) - 0.01
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1] * 4, abs=1e-3)
    assert reply.usage.prompt_tokens > 7000
