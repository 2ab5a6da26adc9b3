-- deploy/kubernetes.yaml on a real control plane with no nodes. It needs etcd, kube-apiserver,
-- kube-controller-manager and kubectl on the PATH.
local Server = require "spec.support.server"
local files = require "spec.support.files"
local json = require "fn.json"
local process = require "spec.support.process"
local socket = require "spec.support.socket"
local wait = require "spec.support.wait"

local SLOW_MS = 180000
local SECRET = {
  ["api-token"] = "0123456789abcdef",
  ["db-url"] = "postgres://fn@db/fn",
  ["public-url"] = "https://fn.example",
}

describe("deploy/kubernetes.yaml", function()
  local folder = files.scratch()
  local options =
    { cwd = folder, env = { HOME = folder, KUBECONFIG = folder .. "/kubeconfig" }, timeout = SLOW_MS }
  local manifests = files.read "deploy/kubernetes.yaml"

  local function shell(script) return process.output({ "sh", "-ec", script }, options) end
  local function start(command) process.start({ "sh", "-c", "exec " .. command:gsub("\n", " ") }, options) end
  local function list(kind) return json.decode(shell("kubectl get -o json " .. kind)).items end

  local function apply(text)
    files.write(folder .. "/manifests.yaml", text)
    return shell "kubectl apply --validate=strict --warnings-as-errors -f manifests.yaml"
  end

  setup(function()
    for _, name in ipairs { "ETCD", "PEER", "API" } do
      options.env[name] = socket.free_port()
    end
    shell [[
      openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=proof -addext subjectAltName=IP:127.0.0.1 \
        -keyout key -out cert
      token=$(openssl rand -hex 16)
      echo "$token,admin,admin,system:masters" >tokens
      kubectl config set-cluster proof --server=https://127.0.0.1:$API --certificate-authority=cert
      kubectl config set-credentials admin --token=$token
      kubectl config set-context proof --cluster=proof --user=admin
      kubectl config use-context proof]]
    start [[etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:$PEER
      --listen-client-urls=http://127.0.0.1:$ETCD --advertise-client-urls=http://127.0.0.1:$ETCD]]
    start [[kube-apiserver --etcd-servers=http://127.0.0.1:$ETCD --bind-address=127.0.0.1 --secure-port=$API
      --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
      --tls-cert-file=cert --tls-private-key-file=key --token-auth-file=tokens --authorization-mode=RBAC
      --service-account-issuer=proof --service-account-key-file=cert --service-account-signing-key-file=key
      --allow-privileged]]
    wait.eventually(function() return shell "kubectl get --raw /readyz" end, "the API server", SLOW_MS)
    start [[kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
      --controllers=deployment,replicaset,serviceaccount,disruption]]
    apply(manifests)
    wait.eventually(function() return #list "pods" == 6 end, "two pods of each type", SLOW_MS)
  end)

  it("is checked strictly", function()
    assert.error_matches(function() apply((manifests:gsub("livenessProbe", "liveProbe"))) end, "liveProbe")
  end)

  it("has services and budgets that each select two pods", function()
    local services = list "services --field-selector metadata.name!=kubernetes"
    assert.equal(3, #services)
    for _, service in ipairs(services) do
      local terms = {}
      for name, value in pairs(service.spec.selector) do
        table.insert(terms, name .. "=" .. value)
      end
      assert.equal(2, #list("pods -l " .. table.concat(terms, ",")))
    end
    local function expected() return shell "kubectl get pdb -o jsonpath='{..expectedPods}'" == "2 2 2" end
    wait.eventually(expected, "the budgets to count their pods")
  end)

  it("meets the restricted pod security standard, but for the runners", function()
    local label =
      "kubectl label --dry-run=server namespace default pod-security.kubernetes.io/enforce=restricted"
    local warnings = shell(label .. " 2>&1")
    assert.matches("fnserver%-runner%S+ %(and 1 other pod%)", warnings)
    assert.not_matches("fnserver%-[al]", warnings)
  end)

  it("gives every node settings that it accepts without a warning", function()
    for _, pod in ipairs(list "pods") do
      local env = {}
      for _, variable in ipairs(pod.spec.containers[1].env) do
        env[variable.name] = variable.value or assert(SECRET[variable.valueFrom.secretKeyRef.key])
      end
      local result = process.run(
        { Server.executable, "check" },
        { cwd = folder, env = env, clean_env = true }
      )
      assert.same({ 0, "" }, { result.status, result.stderr })
    end
  end)
end)
