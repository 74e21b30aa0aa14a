apiVersion: apps/v1
kind: Deployment
metadata:
  name: usher-host
spec:
  # Two hosts at once could place a publisher twice, so the old one stops first.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: { app.kubernetes.io/name: usher-host }
  template:
    metadata:
      labels: { app.kubernetes.io/name: usher-host }
    spec:
      # The host takes up to 25 s to deliver the announces that it has accepted.
      terminationGracePeriodSeconds: 40
      containers:
        - name: host
          image: ipni-usher
          args: [daemon, --log-format=json]
          env:
            # As variables, these also serve `kubectl exec deploy/usher-host -- usher status`.
            - name: USHER_CONFIG
              value: /etc/usher/config.json
            - name: USHER_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: usher-host, key: admin-token }
            - name: STORETHEINDEX_PRIV_KEY_PATH
              value: /etc/usher-secret/identity.key
          ports:
            - { name: announce, containerPort: 3001 }
            - { name: p2p, containerPort: 3003 }
            - { name: admin, containerPort: 3010 }
            - { name: metrics, containerPort: 8082 }
          readinessProbe:
            httpGet: { path: /health, port: announce }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          volumeMounts:
            # A subPath mount would never see a change.
            - { name: config, mountPath: /etc/usher, readOnly: true }
            - { name: secret, mountPath: /etc/usher-secret, readOnly: true }
            - { name: state, mountPath: /var/lib/usher }
      volumes:
        - name: config
          configMap: { name: usher }
        - name: secret
          secret:
            secretName: usher-host
            items: [{ key: identity.key, path: identity.key }]
        - name: state
          persistentVolumeClaim: { claimName: usher-host }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: usher-host
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 2Gi }
---
# For publishers. The admin port is left out, so that exposing this does not expose that.
apiVersion: v1
kind: Service
metadata:
  name: usher-host
spec:
  selector: { app.kubernetes.io/name: usher-host }
  ports:
    - { name: announce, port: 3001, targetPort: announce }
    - { name: p2p, port: 3003, targetPort: p2p }
