# A pod from which to submit jobs: kubectl -n asyncmr exec deploy/asyncmr-client -- asyncmr jobs
# A pod of your own needs this label to reach the master, and in this namespace both security contexts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: asyncmr-client
spec:
  selector:
    matchLabels: {asyncmr-client: "true", app.kubernetes.io/component: client}
  template:
    metadata:
      labels: {asyncmr-client: "true", app.kubernetes.io/component: client}
    spec:
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: client
          image: asyncmr
          command: [sleep, infinity]
          env:
            - {name: ASYNCMR_MASTER, value: "http://asyncmr-master:7420"}
          envFrom:
            - secretRef: {name: asyncmr}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
