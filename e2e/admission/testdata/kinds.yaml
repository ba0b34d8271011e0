# One valid object of each built-in kind that can be updated, and more where its state decides what is fixed.
# Words in capitals are filled in by the test.
apiVersion: v1
kind: Pod
metadata: {name: plain, annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}
spec:
  activeDeadlineSeconds: 1000
  automountServiceAccountToken: false
  nodeSelector: {disk: ssd}
  tolerations: [{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]
  initContainers: [{name: i, image: i}]
  containers: [{name: a, image: a, env: [{name: A, value: a}], resources: {limits: {cpu: "1"}}}, {name: b, image: b}]
---
apiVersion: v1
kind: Pod
metadata: {name: gated}
spec: {automountServiceAccountToken: false, schedulingGates: [{name: a}], nodeSelector: {disk: ssd}, containers: [{name: a, image: a}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: a}
template:
  metadata: {labels: {app: a}}
  spec: {containers: [{name: a, image: a}]}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: a}
spec: {replicas: 0, selector: {app: rc}, template: {metadata: {labels: {app: rc}}, spec: {containers: [{name: a, image: a}]}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data: {a: b}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: immutable}
immutable: true
data: {a: b}
binaryData: {c: YWJj}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: terminating, finalizers: [example.com/a]}
---
apiVersion: v1
kind: Secret
metadata: {name: plain}
data: {a: YWJj}
---
apiVersion: v1
kind: Secret
metadata: {name: immutable}
immutable: true
data: {a: YWJj}
---
apiVersion: v1
kind: Service
metadata: {name: plain}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec: {type: LoadBalancer, loadBalancerClass: example.com/a, externalTrafficPolicy: Local, ports: [{port: 80}]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: a}
subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]
---
apiVersion: v1
kind: Event
metadata: {name: core}
involvedObject: {namespace: NAMESPACE, kind: Pod, name: a}
reason: A
---
apiVersion: v1
kind: LimitRange
metadata: {name: a}
spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Ti}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec: {hard: {pods: "100"}, scopes: [Terminating, BestEffort]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: a}
---
apiVersion: v1
kind: Namespace
metadata: {name: NAMESPACE-other}
---
apiVersion: v1
kind: Node
metadata: {name: NAMESPACE}
spec: {podCIDR: 192.0.2.0/28, providerID: a}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: NAMESPACE
  csi: {driver: a.example.com, volumeHandle: a}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: NAMESPACE}
provisioner: example.com/a
allowVolumeExpansion: true
parameters: {a: b}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: bound}
spec: {accessModes: [ReadWriteOnce], storageClassName: NAMESPACE, volumeName: NAMESPACE, resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: pending, annotations: {volume.beta.kubernetes.io/storage-class: absent}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: a}
spec: {paused: true, selector: {matchLabels: {app: d}}, template: {metadata: {labels: {app: d, b: c}}, spec: {containers: [{name: a, image: a}]}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: a}
spec: {replicas: 0, selector: {matchLabels: {app: rs}}, template: {metadata: {labels: {app: rs}}, spec: {containers: [{name: a, image: a}]}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: a}
spec: {selector: {matchLabels: {app: ds}}, template: {metadata: {labels: {app: ds}}, spec: {nodeSelector: {a: b}, containers: [{name: a, image: a}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a}
spec:
  replicas: 0
  serviceName: a
  selector: {matchLabels: {app: set}}
  template: {metadata: {labels: {app: set}}, spec: {containers: [{name: a, image: a}]}}
  volumeClaimTemplates: [{metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: a}
revision: 1
data: {a: b}
---
apiVersion: batch/v1
kind: Job
metadata: {name: running}
spec:
  manualSelector: true
  managedBy: example.com/a
  completions: 2
  selector: {matchLabels: {app: running}}
  podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [1]}}]}
  template: {metadata: {labels: {app: running}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: suspended}
spec:
  suspend: true
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 1
  successPolicy: {rules: [{succeededCount: 1}]}
  template: {spec: {restartPolicy: Never, nodeSelector: {a: b}, containers: [{name: a, image: a}]}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a}
spec: {suspend: true, schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: absent}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: as.NAMESPACE.test}
spec:
  group: NAMESPACE.test
  scope: Namespaced
  names: {kind: A, plural: as}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: NAMESPACE}
spec: {signerName: example.com/a, usages: [client auth], request: PEM_REQUEST}
---
apiVersion: certificates.k8s.io/v1
kind: ClusterTrustBundle
metadata: {name: "example.com:a:NAMESPACE"}
spec: {signerName: example.com/a, trustBundle: CERTIFICATE}
---
apiVersion: certificates.k8s.io/v1
kind: PodCertificateRequest
metadata: {name: a}
spec:
  signerName: example.com/a
  podName: a
  podUID: a
  serviceAccountName: a
  serviceAccountUID: a
  nodeName: a
  nodeUID: a
  stubPKCS10Request: DER_REQUEST
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: a}
spec: {holderIdentity: a}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: a}
addressType: IPv4
endpoints: []
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: strict}
eventTime: "2020-01-01T00:00:00.000000Z"
reportingController: example.com/a
reportingInstance: a
action: A
reason: A
type: Normal
regarding: {namespace: NAMESPACE, kind: Pod, name: a}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: NAMESPACE}
spec: {priorityLevelConfiguration: {name: NAMESPACE}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: NAMESPACE}
spec: {type: Limited, limited: {nominalConcurrencyShares: 1, limitResponse: {type: Reject}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: a}
spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: NAMESPACE}
spec: {controller: example.com/a}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: a}
spec: {podSelector: {matchLabels: {a: b}}}
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.77}
spec: {parentRef: {group: example.com, resource: as, name: a}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: NAMESPACE}
spec: {cidrs: [198.51.100.0/28]}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: NAMESPACE}
handler: a
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: a}
spec: {minAvailable: 1, selector: {matchLabels: {a: b}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: a}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAMESPACE}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAMESPACE}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAMESPACE}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: NAMESPACE}
spec: {}
---
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata: {name: NAMESPACE}
spec: {deviceSelector: {driver: a.example.com}, taint: {key: example.com/a, effect: NoSchedule}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: a}
spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: a}
spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: NAMESPACE}
spec: {driver: a.example.com, nodeName: NAMESPACE, pool: {name: a, generation: 1, resourceSliceCount: 1}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: NAMESPACE}
value: 1
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: NAMESPACE.example.com}
spec: {}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: NAMESPACE}
spec: {drivers: [{name: a.example.com, nodeID: a, topologyKeys: [a]}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: a}
storageClassName: a
nodeTopology: {matchLabels: {a: b}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: NAMESPACE}
spec: {attacher: a.example.com, nodeName: absent, source: {persistentVolumeName: absent}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: NAMESPACE}
driverName: a.example.com
parameters: {a: b}
---
apiVersion: storagemigration.k8s.io/v1
kind: StorageVersionMigration
metadata: {name: NAMESPACE}
spec: {resource: {group: NAMESPACE.test, resource: as}}
