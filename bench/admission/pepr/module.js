// The handlers of ../policy/policy.go, as a Pepr module.
import net from "node:net";
import { Capability, PeprModule, a } from "pepr";

// Pepr would listen on every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  return listen.call(this, port, "127.0.0.1");
};

const containersOf = pod => [...(pod.spec.initContainers ?? []), ...pod.spec.containers];

const policy = new Capability({ name: "policy", description: "The benchmark's policy" });
policy
  .When(a.Pod)
  .IsCreated()
  .Mutate(request => {
    request.SetLabel("example.com/admitted", request.Raw.metadata.name);
    for (const container of containersOf(request.Raw)) {
      container.securityContext ??= {};
      container.securityContext.allowPrivilegeEscalation ??= false;
    }
  })
  .Validate(request => {
    for (const container of containersOf(request.Raw)) {
      if (container.image.endsWith(":latest")) {
        return request.Deny(`container ${container.name} uses the latest tag`);
      }
      if (container.securityContext?.privileged) {
        return request.Deny(`container ${container.name} is privileged`);
      }
    }
    return request.Approve();
  });

const pepr = { uuid: "bench", onError: "reject", webhookTimeout: 10, alwaysIgnore: { namespaces: [] } };
new PeprModule({ description: "bench", pepr }, [policy], { deferStart: true }).start(Number(process.argv[2]));
