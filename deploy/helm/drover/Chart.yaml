apiVersion: v2
name: drover
description: On-demand Kubernetes nodes for BigFleet, from Proxmox VE or Linux hosts
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
