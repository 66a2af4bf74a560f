# Needs the Secret `shortlist` with the key `token`, and the claim `shortlist-models`, which holds a
# published repository and which every node can mount.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shortlist
spec:
  selector:
    matchLabels: {app: shortlist}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: shortlist}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shortlist
          image: shortlist:0.1.0 # as you pushed it
          # For a GPU, add --device=cuda here, and `nvidia.com/gpu: 1` to the limits.
          args: [shortlist, serve, /models, --host=0.0.0.0]
          env:
            - name: SHORTLIST_TOKEN
              valueFrom:
                secretKeyRef: {name: shortlist, key: token}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            failureThreshold: 330
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # /live stays up while the supervisor restarts Triton, which is quicker than a new container.
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the pod has left DNS
              exec: {command: [sleep, "5"]}
          # The CPU limit also sets the number of threads.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: shortlist-models, readOnly: true}
        - name: tmp
          emptyDir: {}
---
# Headless: the name resolves to every ready pod, and the SDK spreads its calls over them.
# Behind a cluster IP, each client would keep its one connection to one pod.
apiVersion: v1
kind: Service
metadata:
  name: shortlist
spec:
  clusterIP: None
  selector: {app: shortlist}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: metrics, port: 8002, targetPort: metrics}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shortlist
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shortlist}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shortlist
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: shortlist}
