# Build and push the image, put its name below, and create what the pods read:
#   kubectl create configmap everwarm --from-file=everwarm.yaml
#   kubectl create secret generic everwarm --from-env-file=everwarm.env   # REDIS_URL and DATABASE_URL
# everwarm.yaml needs `listen: ${LISTEN}`, or the probes cannot reach the pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: everwarm-refresher
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: everwarm-refresher}
  template:
    metadata:
      labels: {app.kubernetes.io/name: everwarm-refresher}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: refresher
          image: everwarm:dev
          envFrom:
            - secretRef: {name: everwarm}
          env:
            # Without this, garbage could double what large values take on their way to Redis.
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/everwarm, readOnly: true}
      volumes:
        - name: config
          configMap: {name: everwarm}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: everwarm-refresher
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: everwarm-refresher}
