import math
import re

import pytest
import yaml

from redrive import Config
from redrive.core.util.units import parse_duration
from tests.support.programs import ROOT
from tests.system.deploy.kubernetes import CHART, CONFIG, files_of, helm, of_kind, render, template_of

KEDA = {"enabled": True, "serverAddress": "http://prometheus:9090"}
JOBS = {"topicsJob": {"enabled": True}, "replay": {"job": {"enabled": True}, "cronJob": {"enabled": True}}}
FILE_FALLBACK = {"handler": {"call": "app:handle", "fallback": {"file": "spool/orders.jsonl"}}}


def container_of(workload):
    return template_of(workload)["spec"]["containers"][0]


def render_one(kind, **values):
    [found] = of_kind(kind, render(**values))
    return found


@pytest.mark.parametrize("layout", ["single", "perStage"])
def test_the_chart_lints_with_every_option(layout):
    values = JOBS | {"layout": layout, "keda": KEDA, "serviceMonitor": {"enabled": True}}
    done = helm("lint", "--strict", CHART, values=values)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_the_manuals_values_render():
    values = {}
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "deploying.md").read_text(), re.DOTALL):
        values |= yaml.safe_load(block)
        assert render(**values)


def test_the_config_reaches_its_secret_unchanged():
    config = CONFIG | {
        "buffer": {"bytes": 100_000_000},
        "create_topics": False,
        "max_retries": 0,
        "topic_settings": {"max.message.bytes": 8388608, "compression.type": ""},
        "retry_levels": [{"jitter_percent": 0.25}],
        "handler": {"url": "${URL}", "headers": {"X-Braces": "{{ .Values }}", "X-Word": "no"}},
        "release": "blue",
    }
    arrived = yaml.safe_load(files_of(render_one("Secret", config=config))["redrive.yaml"])
    assert arrived == config
    assert type(arrived["buffer"]["bytes"]) is int


def test_the_images_tag_is_the_release_unless_the_config_names_one():
    secret = render_one("Secret", image={"repository": "orders", "tag": "1.10"})
    assert yaml.safe_load(files_of(secret)["redrive.yaml"]) == CONFIG | {"release": "1.10"}


@pytest.mark.parametrize("levels", [None, [], [{}, {"topic_suffix": "Later_On"}], [{}] * 6])
def test_each_stage_that_redrive_would_run_gets_a_deployment(levels):
    config = CONFIG | ({} if levels is None else {"retry_levels": levels})
    deployments = of_kind("Deployment", render(layout="perStage", config=config))
    suffixes = [level.suffix(number) for number, level in enumerate(Config(**config).retry_levels, 1)]
    assert [container_of(each)["args"] for each in deployments] == [
        ["run", "--stage", stage] for stage in ["main", *suffixes]
    ]


def test_a_stage_has_its_own_replicas_and_resources():
    stages = {"main": {"resources": {"limits": {"memory": "2Gi"}}}, "retry-fast": {"replicaCount": 0}}
    main, fast, medium, *_ = of_kind("Deployment", render(layout="perStage", replicaCount=2, stages=stages))
    assert [each["spec"]["replicas"] for each in (main, fast, medium)] == [2, 0, 2]
    assert container_of(main)["resources"] == {"limits": {"memory": "2Gi"}}
    assert "limits" not in container_of(medium)["resources"]


def test_the_longest_release_name_still_gives_short_and_distinct_names():
    manifests = render("x" * 53, layout="perStage", keda=KEDA, **JOBS)
    names = [(each["kind"], each["metadata"]["name"]) for each in manifests]
    assert len(set(names)) == len(names)
    assert max(len(name) for _, name in names) <= 52


@pytest.mark.parametrize("timeout", ["25s", "2m", "1m30s", "1500ms", "1.5 Minutes", "5.seconds", "1h, 5m"])
def test_the_grace_period_outlasts_the_drain(timeout):
    pod = template_of(render_one("Deployment", config=CONFIG | {"shutdown_timeout": timeout}))["spec"]
    assert pod["terminationGracePeriodSeconds"] == math.ceil(parse_duration(timeout)) + 10


def test_the_grace_period_follows_a_variable_that_overrides_the_config():
    pod = template_of(render_one("Deployment", env=[{"name": "REDRIVE_SHUTDOWN_TIMEOUT", "value": "2m"}]))[
        "spec"
    ]
    assert pod["terminationGracePeriodSeconds"] == 130


def test_every_pod_has_a_read_only_root_a_bounded_tmp_and_no_service_links():
    manifests = render(tmp={"sizeLimit": "5Gi"}, **JOBS)
    workloads = [each for kind in ("Deployment", "Job", "CronJob") for each in of_kind(kind, manifests)]
    assert len(workloads) == 4
    for workload in workloads:
        pod = template_of(workload)["spec"]
        assert pod["enableServiceLinks"] is False
        assert {"name": "redrive-tmp", "emptyDir": {"sizeLimit": "5Gi"}} in pod["volumes"]
        assert container_of(workload)["securityContext"]["readOnlyRootFilesystem"]


def test_the_service_and_the_budget_select_no_jobs():
    manifests = render(**JOBS)
    [service], [budget] = of_kind("Service", manifests), of_kind("PodDisruptionBudget", manifests)
    for selector in service["spec"]["selector"], budget["spec"]["selector"]["matchLabels"]:
        assert [
            kind
            for kind in ("Deployment", "Job", "CronJob")
            for each in of_kind(kind, manifests)
            if selector.items() <= template_of(each)["metadata"]["labels"].items()
        ] == ["Deployment"]


def test_a_file_handler_writes_to_the_claim():
    deployment = render_one(
        "Deployment", config=CONFIG | FILE_FALLBACK, persistence={"existingClaim": "spool"}
    )
    assert {"name": "redrive-files", "mountPath": "/app/spool"} in container_of(deployment)["volumeMounts"]
    assert template_of(deployment)["spec"]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "spool"}


def test_the_waiting_stage_gets_no_deployment_of_its_own_even_with_hold_key():
    config = CONFIG | {"retry_levels": [{}], "dlq": {"hold_key": True}}
    deployments = of_kind("Deployment", render(layout="perStage", config=config))
    assert [container_of(each)["args"][-1] for each in deployments] == ["main", "retry-fast"]


def test_keda_scales_each_stage_on_due_records_and_owns_its_replica_count():
    stages = {"retry-fast": {"keda": {"enabled": False}}}
    manifests = render(layout="perStage", keda=KEDA, stages=stages, config=CONFIG | {"retry_levels": [{}]})
    [scaled], [main, fast] = of_kind("ScaledObject", manifests), of_kind("Deployment", manifests)
    [trigger] = scaled["spec"]["triggers"]
    assert (
        trigger["metadata"]["query"] == 'sum(redrive_due_records{group="orders",stage=~"main|retry-waiting"})'
    )
    assert trigger["metadata"]["ignoreNullValues"] == "false"
    assert scaled["spec"]["scaleTargetRef"]["name"] == main["metadata"]["name"]
    assert "replicas" not in main["spec"]
    assert fast["spec"]["replicas"] == 1


def test_the_scheduled_replay_runs_every_ten_minutes_with_its_arguments():
    cron = render_one("CronJob", replay={"cronJob": {"enabled": True, "args": ["--limit", 1_000_000]}})
    assert cron["spec"]["schedule"] == "*/10 * * * *"
    assert " ".join(container_of(cron)["args"]) == (
        "dlq replay --yes --max-replays 2 --category transient --reason exhausted --limit 1000000"
    )


@pytest.mark.parametrize("args", [["--category", "poison"], ["--rate", "5/s", "--reason=expired"]])
def test_a_scheduled_replay_that_chooses_its_failures_still_leaves_a_replay_for_a_person(args):
    cron = render_one("CronJob", replay={"cronJob": {"enabled": True, "args": args}})
    assert container_of(cron)["args"] == ["dlq", "replay", "--yes", "--max-replays", "2", *args]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"tag": "1"}}, "image.repository: is empty"),
        ({"config": {}}, "config: is empty"),
        ({"replicas": 2}, "replicas"),
        ({"stages": {"main": {"replicaCount": 2}}}, "Set layout: perStage"),
        ({"layout": "perStage", "stages": {"fast": {}}}, "Choose from main, retry-fast"),
        ({"terminationGracePeriodSeconds": 29}, "Write at least 30"),
        ({"config": CONFIG | {"shutdown_timeout": "${DRAIN}"}}, "or set terminationGracePeriodSeconds"),
        (
            {"config": CONFIG | FILE_FALLBACK},
            "config.handler.fallback.file: spool/orders.jsonl would be lost",
        ),
        (
            {"config": {"handlers": {"a": {"file": "spool/../a"}}}, "persistence": {"existingClaim": "c"}},
            "config.handlers.a.file: /app/a is outside the persistent volume",
        ),
        ({"keda": KEDA | {"minReplicas": 0}}, "minReplicas"),
        ({"keda": {"enabled": True}}, "keda.serverAddress: is empty"),
        ({"keda": KEDA, "config": CONFIG | {"group": "${GROUP}"}}, "keda.selector: is needed"),
    ],
)
def test_invalid_values_fail_with_a_message_that_names_the_problem(values, message):
    done = helm("template", CHART, values=values)
    assert done.returncode == 1
    assert message in done.stderr
