apiVersion: v2
name: ebb
description: Empties the nodes of a cluster without taking services down, and reboots those that need it
type: application
version: 0.1.0
# The admission policy needs 1.30, and so do the agents' tokens, which name their nodes.
kubeVersion: ">=1.30.0-0"
