# A StatefulSet for its stable pod names alone: a worker keeps nothing on disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pool-stream
spec:
  serviceName: pool-stream
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: pool-stream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pool-stream}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: pool-stream}
      containers:
        - name: worker
          image: pool-stream
          envFrom:
            - secretRef: {name: pool-stream}
          env:
            - name: POOL_STREAM_WORKER_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/pool-stream, readOnly: true}  # a subPath would never be updated
      volumes:
        - name: rules
          configMap: {name: pool-stream}
---
apiVersion: v1
kind: Service
metadata:
  name: pool-stream
  labels: {app.kubernetes.io/name: pool-stream}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # an unready worker's metrics say why
  selector: {app.kubernetes.io/name: pool-stream}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pool-stream
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: pool-stream}
