# What Drover needs, from inside a guest, to see that a node is Ready, to drain it and to remove it.
# docs/bootstrap.md says how the credential gets there, and what a thief could do with it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover-node, namespace: kube-system}
automountServiceAccountToken: false
---
# A token that does not expire, because a drain may come months after the join. Deleting the Secret revokes it.
apiVersion: v1
kind: Secret
metadata:
  name: drover-node
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: drover-node}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drover-node}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: drover-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-node}
subjects:
  - {kind: ServiceAccount, name: drover-node, namespace: kube-system}
---
# RBAC cannot say which fields a patch may change. This can, from Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: drover-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: drover-node
      expression: request.userInfo.username == "system:serviceaccount:kube-system:drover-node"
  validations:
    - message: drover-node may not touch a control-plane node
      expression: '!oldObject.metadata.?labels["node-role.kubernetes.io/control-plane"].hasValue()'
    - message: drover-node may only cordon and uncordon a node
      expression: >-
        request.operation == "DELETE" ||
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.spec.?taints == oldObject.spec.?taints &&
        object.spec.?podCIDRs == oldObject.spec.?podCIDRs &&
        object.spec.?providerID == oldObject.spec.?providerID
    - message: drover-node may only delete a cordoned node
      expression: request.operation != "DELETE" || oldObject.spec.?unschedulable.orValue(false)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: drover-node}
spec:
  policyName: drover-node
  validationActions: [Deny]
