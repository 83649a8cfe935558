apiVersion: v2
name: redrive
description: Runs a Redrive service, a Kafka consumer with retry topics, dead letters and replay
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [kafka, retry, dead-letter-queue]
