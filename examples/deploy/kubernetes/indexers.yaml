apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: usher-indexer
spec:
  # Each one needs an entry in config.json too.
  replicas: 3
  serviceName: usher-indexer
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: usher-indexer }
  template:
    metadata:
      labels: { app.kubernetes.io/name: usher-indexer }
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: usher-indexer }
      containers:
        - name: indexer
          image: ipni-usher
          args:
            - indexer
            - --data=/var/lib/usher/index
            - --use-assigner
            - --listen-admin=0.0.0.0:3002
            - --listen-p2p=none
            - --log-format=json
          ports:
            - { name: find, containerPort: 3000 }
            - { name: ingest, containerPort: 3001 }
            - { name: admin, containerPort: 3002 }
          # No liveness probe: a restart does not help a store that is slow to open.
          readinessProbe:
            httpGet: { path: /health, port: find }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - { name: index, mountPath: /var/lib/usher }
  volumeClaimTemplates:
    - metadata:
        name: index
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
# Gives each indexer its own name in DNS, also while it restarts.
apiVersion: v1
kind: Service
metadata:
  name: usher-indexer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: usher-indexer }
  ports:
    - { name: find, port: 3000, targetPort: find }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: usher-indexer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: usher-indexer }
---
# An indexer's admin port has no authentication.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: usher-indexer
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: usher-indexer }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: find }]
    - ports: [{ port: ingest }, { port: admin }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: usher-host }
    # Its metrics are on the same port.
    - ports: [{ port: admin }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
          podSelector:
            matchLabels: { app.kubernetes.io/name: prometheus }
