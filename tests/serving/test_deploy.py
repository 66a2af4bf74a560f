"""The files in serving/deploy: their schemas, and that they agree with the command that they run."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from dockerfile_parse import DockerfileParser
from typer.testing import CliRunner

from shortlist.cli import app, serving
from shortlist_serving.supervisor import server
from shortlist_serving.supervisor.guardian import DRAIN_TIMEOUT_S

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "serving" / "deploy"
KUBERNETES = "1.30"


def documents(name):
    return {document["kind"]: document for document in yaml.safe_load_all((DEPLOY / name).read_text())}


@pytest.fixture
def settings_of(monkeypatch):
    """What a container's command would start a server with. Nothing is started."""

    class Captured(Exception):
        pass

    def capture(source, config):
        raise Captured(source, config)

    def settings_of(command):
        assert command[0] == "shortlist"
        result = CliRunner().invoke(app, command[1:], env={"SHORTLIST_TOKEN": "secret"})
        assert isinstance(result.exception, Captured), result.output or result.exception
        return result.exception.args

    monkeypatch.setattr(server, "Server", capture)
    monkeypatch.setattr(serving, "_interrupt_once", lambda: None)
    monkeypatch.setattr(serving, "_show_log", lambda: None)
    return settings_of


def kserve_pod():
    found = documents("kserve.yaml")
    runtime, predictor = found["ServingRuntime"], found["InferenceService"]["spec"]["predictor"]
    assert predictor["model"]["runtime"] == runtime["metadata"]["name"]
    assert predictor["model"]["modelFormat"]["name"] == runtime["spec"]["supportedModelFormats"][0]["name"]
    assert predictor["model"]["protocolVersion"] in runtime["spec"]["protocolVersions"]
    assert 2 <= predictor["minReplicas"] < predictor["maxReplicas"]
    grace = {"terminationGracePeriodSeconds": predictor["terminationGracePeriodSeconds"]}
    return {part: runtime["spec"][part] for part in ("containers", "volumes")} | grace


def kubernetes_pod():
    return documents("kubernetes.yaml")["Deployment"]["spec"]["template"]["spec"]


def test_the_kubernetes_objects_match_their_schemas_and_each_other():
    found = documents("kubernetes.yaml")
    for document in found.values():
        kubernetes_validate.validate(document, KUBERNETES, strict=True)

    deployment = found["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert found["Service"]["spec"]["selector"] == labels
    assert found["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert (
        found["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    )
    deployment["spec"]["replica"] = 2
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, KUBERNETES, strict=True)


def test_kserves_pods_are_reached_at_the_documented_address_and_scraped():
    found, (container,) = documents("kserve.yaml"), kserve_pod()["containers"]
    service, inference = found["Service"], found["InferenceService"]["metadata"]
    kubernetes_validate.validate(service, KUBERNETES, strict=True)
    (port,), (listening,) = service["spec"]["ports"], container["ports"]

    assert service["spec"]["clusterIP"] == "None"  # so callers use the pod's own port
    assert (port["port"], port["targetPort"]) == (listening["containerPort"], listening["name"])
    assert service["spec"]["selector"]["serving.kserve.io/inferenceservice"] == inference["name"]
    assert f'"{service["metadata"]["name"]}:{port["port"]}"' in (ROOT / "docs/deployment.md").read_text()
    assert inference["annotations"] == {"serving.kserve.io/deploymentMode": "Standard"}
    plain = documents("kubernetes.yaml")["Deployment"]["spec"]["template"]["metadata"]["annotations"]
    assert plain.items() <= found["ServingRuntime"]["spec"]["annotations"].items()


@pytest.mark.parametrize(("make_pod", "models"), [(kubernetes_pod, "/models"), (kserve_pod, "/mnt/models")])
def test_a_pod_fits_the_server(settings_of, make_pod, models):
    pod = make_pod()
    kubernetes_validate.validate(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod}, KUBERNETES, strict=True
    )
    (container,) = pod["containers"]

    source, config = settings_of(container["args"])

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert (str(source), config.is_public, config.port) == (models, True, next(iter(ports.values())))
    assert [variable["name"] for variable in container["env"]] == ["SHORTLIST_TOKEN"]
    for probe, path in {"startup": "/ready", "readiness": "/ready", "liveness": "/live"}.items():
        page = container[f"{probe}Probe"]["httpGet"]
        assert (page["path"], ports.get(page["port"], page["port"])) == (path, config.ports["--metrics-port"])
    assert pod["terminationGracePeriodSeconds"] >= DRAIN_TIMEOUT_S + 10
    assert (pod.get("securityContext", {}) | container["securityContext"])["runAsNonRoot"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    assert "emptyDir" in mounts["/tmp"]


def test_the_dockerfile(settings_of):
    with (DEPLOY / "Dockerfile").open("rb") as file:
        dockerfile = DockerfileParser(fileobj=file)
        steps = {step["instruction"]: step["value"] for step in dockerfile.structure}
        assert dockerfile.envs["PYTHONPATH"] == ""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())

    _, config = settings_of(json.loads(steps["CMD"]))

    assert steps.keys() == {"COMMENT", "FROM", "ARG", "ENV", "RUN", "USER", "EXPOSE", "HEALTHCHECK", "CMD"}
    assert steps["FROM"].startswith("nvcr.io/nvidia/tritonserver:") and int(steps["USER"].split(":")[0]) > 0
    assert steps["ARG"].removeprefix("EXTRA=") in project["project"]["optional-dependencies"]
    assert list(map(int, steps["EXPOSE"].split())) == list(config.ports.values())
    subprocess.run(["sh", "-n", "-c", steps["RUN"].split(maxsplit=1)[1]], check=True)
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().splitlines()
    assert {f"!{path}" for path in (*wheel["packages"], *wheel["force-include"])} <= set(sent)


@pytest.mark.parametrize(("overlays", "device"), [([], None), (["compose.gpu.yaml"], "cuda")])
def test_compose_accepts_its_files(settings_of, find_tool, tmp_path, overlays, device):
    files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *overlays)]
    command = [find_tool("docker-compose"), *files, "config", "--format=json"]  # needs no Docker engine
    environment = os.environ | {"REPOSITORY": str(tmp_path), "SHORTLIST_TOKEN": "secret"}

    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout

    service = json.loads(printed)["services"]["shortlist"]
    source, config = settings_of(service["command"])
    assert (str(source), config.tuning.device) == (service["volumes"][0]["target"], device)
    assert [port["target"] for port in service["ports"]] == list(config.ports.values())
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
