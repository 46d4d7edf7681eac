# A production manifest. It meets the `restricted` Pod Security level.
#   validate-serving --deployment deployment.yaml --model ../xla_model
# That needs no cluster. Add --runtime kubernetes to validate on one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ranker
spec:
  replicas: 3
  selector:
    matchLabels: {app: ranker}
  template:
    metadata:
      labels: {app: ranker}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: tensorflow/serving:2.19.1
          args: [--xla_cpu_compilation_enabled=true]
          env:
            - {name: MODEL_NAME, value: ranker}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          readinessProbe:
            httpGet: {path: /v1/models/ranker, port: rest}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi} # with a -gpu image, add nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /models/ranker, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: model, emptyDir: {}} # in production, the claim or bucket that holds the model
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: ranker
spec:
  selector: {app: ranker}
  ports:
    - {name: grpc, port: 8500}
    - {name: rest, port: 8501}
