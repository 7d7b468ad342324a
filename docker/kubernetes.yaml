# A chief, two servers and four workers, training on generated clicks. Give it your image, and first:
#
#   kubectl create secret generic hotrow --from-literal=token=$(openssl rand -hex 16)
#
# User 1000 must be able to write to the volume. Most drivers do not apply fsGroup to a ReadWriteMany
# one, so give that user its folder where the volume is made.
#
# Kubernetes does not end one Job when another fails. Once the chief has failed for good, each new pod
# holds a GPU for the ten minutes of --join-timeout, so the backoff limits are low.
#
# For RDMA, add your cluster's RDMA resource to servers and workers, and let the container runtime
# lock memory (LimitMEMLOCK=infinity in containerd's service). IPC_LOCK does nothing for user 1000.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: { name: hotrow }
    spec:
      accessModes: [ReadWriteMany]
      resources: { requests: { storage: 100Gi } }

  - apiVersion: v1
    kind: Service
    metadata: { name: hotrow-chief }
    spec:
      clusterIP: None
      publishNotReadyAddresses: true
      selector: { app: hotrow, role: chief }

  - apiVersion: batch/v1
    kind: Job
    metadata: { name: hotrow-chief }
    spec:
      backoffLimit: 6
      podFailurePolicy: &failures
        rules:
          # A pod that was evicted is replaced, however often that happens.
          - &evictions
            action: Ignore
            onPodConditions: [{ type: DisruptionTarget, status: "True" }]
          # Status 2 means bad input, which another try would not mend.
          - { action: FailJob, onExitCodes: { operator: In, values: [2] } }
      template:
        metadata:
          labels: { app: hotrow, role: chief }
        spec:
          <<: &pod
            restartPolicy: Never
            terminationGracePeriodSeconds: 300
            securityContext: { fsGroup: 1000 }
            volumes:
              - { name: checkpoints, persistentVolumeClaim: { claimName: hotrow } }
              - { name: token, secret: { secretName: hotrow } }
          containers:
            - <<: &container
                name: hotrow
                image: hotrow:cuda
                command:
                  - hotrow
                  - train
                  - --generate=1000000000
                  - --chief=hotrow-chief:7000
                  - --servers=2
                  - --workers=4
                  - --checkpoint-dir=/checkpoints/job
                  - --metrics=0.0.0.0:9100
                env:
                  - { name: HOTROW_TOKEN_FILE, value: /secrets/token }
                volumeMounts:
                  - { name: checkpoints, mountPath: /checkpoints }
                  - { name: token, mountPath: /secrets, readOnly: true }
              args: [--role=chief]

  - apiVersion: batch/v1
    kind: Job
    metadata: { name: hotrow-server }
    spec:
      completionMode: Indexed
      completions: 2
      parallelism: 2
      backoffLimit: 6
      podFailurePolicy: *failures
      template:
        metadata:
          labels: { app: hotrow, role: server }
          annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9100" }
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [--role=server, --index=$(JOB_COMPLETION_INDEX)]
              resources: { limits: { nvidia.com/gpu: "1" } }
              readinessProbe:
                httpGet: { path: /healthz, port: 9100 }
                timeoutSeconds: 6

  # With no `completions`, `parallelism` may be changed while it runs.
  - apiVersion: batch/v1
    kind: Job
    metadata: { name: hotrow-worker }
    spec:
      parallelism: 4
      backoffLimit: 12
      # The job goes on without a worker that it has refused, so that must not end the others.
      podFailurePolicy: { rules: [*evictions] }
      template:
        metadata:
          labels: { app: hotrow, role: worker }
        spec:
          <<: *pod
          containers:
            - <<: *container
              args: [--role=worker]
              resources: { limits: { nvidia.com/gpu: "1" } }
