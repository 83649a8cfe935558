# docs/deploying.md explains these by task.

# Your image: Redrive's, with your handler added. Both names are required.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# How the image starts Redrive. The chart adds the subcommand.
command: [redrive]
# Handlers import from here, and a file handler's relative path starts here.
workingDir: /app

# The service's YAML, as in redrive.yaml. It lands in a ConfigMap, so write secrets as ${VAR} or ${file:PATH}.
config: {}

# Metrics and probes. This beats config.listen. Use "::" on an IPv6 cluster.
listen:
  host: 0.0.0.0
  port: 8080

# single: one Deployment runs every stage. perStage: main and each level get their own.
layout: single
replicaCount: 1
resources:
  requests:
    cpu: 100m
    memory: 256Mi
# With perStage, what differs for a stage: replicaCount, resources, nodeSelector, tolerations, affinity, keda.
#   main: {replicaCount: 6, keda: {maxReplicas: 12}}
stages: {}

# Names of Secrets. Each key becomes a variable, and a file /secrets/NAME/KEY.
existingSecrets: []
env: []
envFrom: []
volumes: []
volumeMounts: []

# Where file handlers write. Pods on several nodes need a ReadWriteMany claim.
persistence:
  existingClaim: ""
  mountPath: /app/spool

# The writable /tmp. Waiting retries go there, up to config.buffer.scratch (2GiB), and so do the dead
# letters that a replay has chosen. Keep this limit above that one.
tmp:
  sizeLimit: 3Gi

# The default is config.shutdown_timeout plus 10 s.
# terminationGracePeriodSeconds: 60

# Timings only: the chart supplies the paths.
startupProbe:
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3

# Each pod that comes or goes causes a rebalance, so a rollout moves one at a time.
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0

# One for each Deployment.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccount:
  create: true
  name: ""
  annotations: {}
  # Redrive never calls the Kubernetes API.
  automount: false

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

nameOverride: ""
fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

# Runs `redrive topics apply` before each install and upgrade.
topicsJob:
  enabled: false
  # Added to env: credentials that may create topics, which the service then need not have.
  env: []
  resources: {}
  backoffLimit: 2
  activeDeadlineSeconds: 240

# Both run `redrive dlq replay --yes` with their args, such as [--reason, exhausted, --rate, 200/s].
replay:
  # Runs once for each revision of the release in which it is enabled.
  job:
    enabled: false
    args: []
    resources: {}
    backoffLimit: 2
  cronJob:
    enabled: false
    schedule: "*/10 * * * *"
    timeZone: ""
    suspend: false
    args: []
    resources: {}
    backoffLimit: 0

# The web console, behind a token. Reach it with kubectl port-forward, or with an Ingress of your own.
console:
  enabled: false
  # An existing Secret, and its key, that hold the token.
  tokenSecret: {name: "", key: token}
  readOnly: false
  # Host names under which it is reached, besides localhost and its Service's.
  allowHosts: []
  resources: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

# Needs KEDA, and a Prometheus that scrapes the pods.
keda:
  enabled: false
  serverAddress: ""
  # Due records for each replica.
  threshold: 1000
  # At least 1: only a running replica can report that work is due.
  minReplicas: 1
  # Replicas beyond the number of partitions stay idle.
  maxReplicas: 6
  # PromQL label matchers that pick this service's series. The default is group="<config.group>".
  selector: ""
  # The name of a TriggerAuthentication, and more keys for the trigger, such as authModes.
  authenticationRef: ""
  metadata: {}

# Needs the Prometheus Operator. docs/monitoring.md lists the alerts.
prometheusRule:
  enabled: false
  labels: {}
  # The `group` label of the service's series. The default is config.group.
  group: ""
  # Where your readers find docs/runbook.md. Each alert adds its #section.
  runbookUrl: docs/runbook.md
  # An alert fires above its threshold.
  thresholds:
    # For level 1, 2 and so on. A level past the end has no alert.
    retriesPerMinute: [100, 50, 10, 5]
    retriesPerSecond: 10
    exhaustedPerSecond: 1
    deadLettersPerHour: 10
    pendingWarning: 1000
    pendingCritical: 10000
    overdueRecords: 0
    retentionUsed: 0.8

# A ConfigMap for Grafana's dashboard sidecar. It shows every group, so one release is enough.
dashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
