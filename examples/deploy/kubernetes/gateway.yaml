apiVersion: apps/v1
kind: Deployment
metadata:
  name: usher-gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: usher-gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: usher-gateway }
    spec:
      containers:
        - name: gateway
          image: ipni-usher
          args: [gateway, --config=/etc/usher/config.json, --log-format=json]
          ports:
            - { name: find, containerPort: 8080 }
            - { name: metrics, containerPort: 8081 }
          readinessProbe:
            httpGet: { path: /health, port: find }
          lifecycle:
            # Lookups still arrive until every node has seen the pod leave the Service.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/usher, readOnly: true }
      volumes:
        - name: config
          configMap: { name: usher }
---
apiVersion: v1
kind: Service
metadata:
  name: usher-gateway
spec:
  selector: { app.kubernetes.io/name: usher-gateway }
  ports:
    - { name: find, port: 80, targetPort: find }
