apiVersion: v2
name: logtopic
description: The logtopic operator, which turns a LogTopic into a sized, replicated log
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: '>=1.29.0-0'
