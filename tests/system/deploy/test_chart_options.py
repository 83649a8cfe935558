"""Tests where the chart keeps the config, and what users can add to a release."""

import json

import pytest
import yaml

from tests.system.deploy.kubernetes import CHART, CONFIG, files_of, helm, of_kind, render, template_of

KEDA = {"enabled": True, "serverAddress": "http://prometheus:9090"}
CONSOLE = {"enabled": True, "tokenSecret": {"name": "console"}}
EVERY_WORKLOAD = {
    "topicsJob": {"enabled": True},
    "replay": {"job": {"enabled": True}, "cronJob": {"enabled": True}},
    "console": CONSOLE,
}


def pods_of(manifests):
    kinds = "Deployment", "Job", "CronJob"
    return [template_of(each)["spec"] for kind in kinds for each in of_kind(kind, manifests)]


def test_a_password_in_the_config_is_rendered_only_into_secrets():
    config = CONFIG | {
        "kafka": {"sasl.password": "hunter2"},
        "idempotency": {"redis_url": "redis://:hunter2@redis"},
        "handler": {"url": "http://orders", "headers": {"X-Key": "hunter2"}},
    }
    monitoring = {"dashboard": {"enabled": True}, "prometheusRule": {"enabled": True}, "keda": KEDA}
    manifests = render(config=config, **EVERY_WORKLOAD, **monitoring)
    assert "hunter2" not in json.dumps(manifests)
    files = {each["metadata"]["name"]: files_of(each) for each in of_kind("Secret", manifests)}
    mounted = [files[pod["volumes"][0]["secret"]["secretName"]] for pod in pods_of(manifests)]
    assert [yaml.safe_load(each["redrive.yaml"]) for each in mounted] == [config | {"release": "1.0"}] * 5


def test_sidecars_start_before_init_containers_and_keep_no_job_from_completing():
    migrate = {"name": "migrate", "image": "orders", "securityContext": {"runAsUser": 7}}
    manifests = render(
        sidecars=[{"name": "proxy", "image": "proxy"}], initContainers=[migrate], **EVERY_WORKLOAD
    )
    for pod in pods_of(manifests):
        [main], [proxy, init] = pod["containers"], pod["initContainers"]
        assert (proxy["restartPolicy"], proxy["securityContext"]) == ("Always", main["securityContext"])
        assert init == migrate


def test_an_extra_object_is_kept_as_it_is_and_a_string_is_a_template():
    plain = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "{{ $x }}"}}
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-b"
    first, second = of_kind("ConfigMap", render(extraManifests=[plain, text]))
    assert (first, second["metadata"]["name"]) == (plain, "orders-b")


def test_keda_takes_a_cooldown_a_polling_interval_and_a_fallback_for_each_stage():
    manifests = render(
        layout="perStage",
        config=CONFIG | {"retry_levels": [{}]},
        keda=KEDA | {"cooldownPeriod": 600, "pollingInterval": 15, "fallback": {"replicas": 3}},
        stages={"retry-fast": {"keda": {"cooldownPeriod": 0, "fallback": {}}}},
    )
    main, fast = (each["spec"] for each in of_kind("ScaledObject", manifests))
    assert (main["pollingInterval"], main["fallback"]) == (15, {"replicas": 3, "failureThreshold": 3})
    assert "fallback" not in fast
    for spec, seconds in (main, 600), (fast, 0):
        scale_down = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleDown"]
        assert spec["cooldownPeriod"] == scale_down["stabilizationWindowSeconds"] == seconds


def test_the_console_takes_the_persons_name_from_the_configured_header():
    pods = pods_of(render(console=CONSOLE | {"userHeader": "X-Forwarded-User"}))
    assert ["--user-header", "X-Forwarded-User"] in [pod["containers"][0]["args"][-2:] for pod in pods]


def test_an_ingress_needs_no_certificate_if_tls_ends_elsewhere():
    settings = {"enabled": True, "host": "redrive.example.com", "tlsEndsElsewhere": True}
    [ingress] = of_kind("Ingress", render(console=CONSOLE | {"ingress": settings}))
    assert "tls" not in ingress["spec"]


def test_the_console_has_time_to_start_and_accepts_the_host_of_its_ingress():
    settings = {"enabled": True, "host": "redrive.example.com", "tlsSecret": "tls"}
    manifests = render(console=CONSOLE | {"ingress": settings})
    [ingress] = of_kind("Ingress", manifests)
    [console] = [
        pod["containers"][0] for pod in pods_of(manifests) if "console" in pod["containers"][0]["args"]
    ]
    assert console["args"][-2:] == ["--allow-host", "redrive.example.com"]
    assert "--user-header" not in console["args"]
    assert console["startupProbe"]["failureThreshold"] * console["startupProbe"]["periodSeconds"] == 300
    assert ingress["spec"]["tls"] == [{"hosts": ["redrive.example.com"], "secretName": "tls"}]
    backend = ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"]
    assert backend in [each["metadata"]["name"] for each in of_kind("Service", manifests)]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sidecars": [{"name": "proxy", "image": "proxy"}]}, "sidecars: need Kubernetes 1.29"),
        ({"console": CONSOLE | {"ingress": {"enabled": True}}}, "console.ingress.host: is empty"),
        ({"console": CONSOLE | {"ingress": {"enabled": True, "host": "a.example"}}}, "tlsSecret: is empty"),
        ({"console": CONSOLE | {"userHeader": "X-User: me"}}, "userHeader"),
        ({"keda": KEDA | {"fallback": {"failureThreshold": 2}}}, "replicas"),
        ({"extraManifests": [{"kind": "ConfigMap"}]}, "apiVersion"),
    ],
)
def test_an_option_that_cannot_work_is_named(values, message):
    done = helm("template", CHART, "--kube-version", "1.28.0", values=values)
    assert done.returncode == 1
    assert message in done.stderr
