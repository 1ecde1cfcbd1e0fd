# First: kubectl create configmap oceangrid-recipe --from-file=deployments/recipe.toml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: oceangrid
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2 # each attempt resumes the previous one
      podFailurePolicy:
        rules:
          - action: FailJob # held back by the release gate: a retry gives the same result
            onExitCodes: {operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 10001}
          containers:
            - name: run
              image: oceangrid:0.1.0
              args:
                - oceangrid
                - run
                - /recipe/recipe.toml
                - --scheduler
                - tcp://oceangrid-scheduler:8786
                - --json
              envFrom:
                - secretRef: {name: oceangrid-s3}
              resources:
                requests: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: recipe, mountPath: /recipe}
          volumes:
            - name: recipe
              configMap: {name: oceangrid-recipe}
