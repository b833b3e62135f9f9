# Needs Prometheus to scrape the master's /metrics, and an adapter that serves it as an external metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: asyncmr-worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: asyncmr-worker}
  minReplicas: 1
  maxReplicas: 50
  metrics:
    - type: External
      external:
        metric: {name: asyncmr_waiting_tasks}
        target: {type: AverageValue, averageValue: "4"}
    # The larger count wins, so no worker is removed while a job runs: it may have a task or shuffle files.
    - type: External
      external:
        metric: {name: asyncmr_workers_in_use}
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    # A driver may pause between its steps.
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Percent, value: 25, periodSeconds: 60}
