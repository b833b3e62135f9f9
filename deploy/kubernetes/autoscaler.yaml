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
  behavior:
    # No task waits during a job's last wave, and a worker that leaves then takes its map output along.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Percent, value: 25, periodSeconds: 60}
