apiVersion: v1
kind: Service
metadata:
  name: asyncmr-master
  labels: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: master}
spec:
  selector: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: master}
  ports:
    - {name: http, port: 7420, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: asyncmr-master
spec:
  # Never more: there is one master, and its journal carries the jobs over a restart.
  replicas: 1
  serviceName: asyncmr-master
  selector:
    matchLabels: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: master}
  template:
    metadata:
      labels: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: master}
    spec:
      automountServiceAccountToken: false
      # Or every Service in the namespace becomes variables, in the ASYNCMR_* that the flags read.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: master
          image: asyncmr
          command: [python, -m, asyncmr.master]
          env:
            - {name: ASYNCMR_LOG_FORMAT, value: json}
            # For the link in the log: where `kubectl port-forward` puts the master.
            - {name: ASYNCMR_DASHBOARD_URL, value: "http://127.0.0.1:7420"}
          ports:
            - {name: http, containerPort: 7420}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: journal, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
          envFrom:
            - secretRef: {name: asyncmr}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
