# First: kubectl create secret generic inphase --from-literal=api-token=$(openssl rand -hex 16)
apiVersion: v1
kind: ConfigMap
metadata: { name: inphase }
data:
  topology.toml: |
    name = "overheating"
    phase = "1s"

    [sources.heat]
    topic = "temperature"
    key = ["machine"]
    stale_after = "1m"
    fields = { celsius = "number" }

    [sinks.alerts]
    topic = "machine-alerts"
    alert = "held(heat.celsius > 90, 30s)"
---
apiVersion: v1
kind: Service
metadata: { name: inphase }
spec:
  clusterIP: None
  selector: { app: inphase }
  ports: [{ name: http, port: 9464 }]
---
# A StatefulSet only for its stable names, with which a restart waits for no timeout. There is no disk.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: inphase }
spec:
  serviceName: inphase
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: inphase } }
  template:
    metadata:
      labels: { app: inphase }
    spec:
      # SIGTERM takes a snapshot and leaves the group. Allow about 15 s more for each GB of state.
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true }
      volumes: [{ name: topology, configMap: { name: inphase } }]
      containers:
        - name: inphase
          image: inphase:0.1.0
          args: [run, /etc/inphase/topology.toml, --log-format, json]
          env:
            - { name: INPHASE_BROKERS, value: "kafka:9092" }
            - { name: INPHASE_INSTANCE_ID, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: INPHASE_ADVERTISE, value: "$(POD_IP):9464" }
            - { name: INPHASE_API_TOKEN, valueFrom: { secretKeyRef: { name: inphase, key: api-token } } }
          ports: [{ name: http, containerPort: 9464 }]
          volumeMounts: [{ name: topology, mountPath: /etc/inphase/ }]
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2 }
          resources:
            requests: { cpu: "1", memory: 512Mi }
