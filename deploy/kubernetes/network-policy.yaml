# Traffic out is not limited: tasks reach the object store, and whatever else the jobs call.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: asyncmr-master
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: master}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7420}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: asyncmr}
        # Pods that submit jobs or scrape metrics, in any namespace.
        - namespaceSelector: {}
          podSelector:
            matchLabels: {asyncmr-client: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: asyncmr-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: asyncmr, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    # Reducers fetch from this port, and the master checks it when a worker joins.
    - ports: [{port: 7421}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: asyncmr}
