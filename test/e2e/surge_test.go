package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	appsv1ac "k8s.io/client-go/applyconfigurations/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// keepApplying puts the app's manifest back five times a second, as a GitOps tool might. It returns how often.
func (e *env) keepApplying(app *sandbox.App) *atomic.Int32 {
	e.t.Helper()
	stored := &appsv1.Deployment{}
	e.must(e.Workload.Get(e.ctx, client.ObjectKeyFromObject(app), stored))
	applied := &atomic.Int32{}
	go wait.UntilWithContext(e.ctx, func(ctx context.Context) {
		manifest, err := appsv1ac.ExtractDeployment(stored, stored.ManagedFields[0].Manager)
		if err == nil && e.Workload.Apply(ctx, manifest, client.FieldOwner("gitops"), client.ForceOwnership) == nil {
			applied.Add(1)
		}
	}, 200*time.Millisecond)
	return applied
}

func TestSurgeKeepsSingleReplicasServingThroughARollout(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withSurge)
	pool, old := e.runningPool(sandbox.PoolOptions{Replicas: 2})
	outages, slow := e.watchOutages(), sandbox.SlowToStart(3*time.Second)
	plain, strict, loose := e.exposedApp("plain", 1, slow), e.exposedApp("strict", 1, slow), e.exposedApp("loose", 1, slow)
	e.must(strict.SetMinAvailable(e.ctx, 1))
	e.must(loose.SetBudget(e.ctx, 1))
	recreated := e.exposedApp("recreated", 1, slow, sandbox.Preferring(old[0]), func(d *appsv1.Deployment) {
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	})
	applied := e.keepApplying(plain)

	e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
	e.settled(pool)
	e.must(recreated.WaitReady(e.ctx))
	e.Expect(outages.Downtime()).To(And(HaveLen(1), HaveKeyWithValue("recreated", BeNumerically(">", time.Second))))
	e.Expect(e.eventNotes(old[0])()).To(ContainElement(And(HavePrefix("SurgeSkipped"), ContainSubstring("/recreated cannot be surged, because its strategy is Recreate"))))
	e.Expect(e.Terminations()).To(And(HaveLen(2), HaveEach(beDrained())))
	e.Expect(applied.Load()).To(BeNumerically(">", 10))
	for _, app := range []*sandbox.App{plain, strict, loose} {
		e.Expect(e.podsOf(app)()).To(ConsistOf(beInReplicaSet()))
		stored := &appsv1.Deployment{}
		e.must(e.Workload.Get(e.ctx, client.ObjectKeyFromObject(app), stored))
		e.Expect(stored.Generation).To(BeEquivalentTo(1))
	}
}

func TestSurgeWhileOthersAct(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withSurge)
	a, b := e.servingMachine("a"), e.servingMachine("b")
	outages := e.watchOutages()
	scaled, revised, stuck := e.singleOn(a, "scaled"), e.singleOn(a, "revised"), e.singleOn(a, "stuck")
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: "full"}}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("2")}
	e.enforce(quota)

	t.Log("a quota refuses the successors, and is so overdrawn that it would after an eviction too")
	request := e.newMaintenance("firmware", a, fullDrain())
	e.Eventually(latest(e, request)).Should(notBeOutOfService(interlockv1.SurgingReason, "/stuck cannot create one", "exceeded quota"))
	e.Expect(e.admin().interlock("why", a)).To(exitWith(0, "Deployment "+e.Namespace+"/stuck", "exceeded quota", "Turn drain.surge off"))
	e.must(e.Workload.Delete(e.ctx, quota))
	for _, app := range []*sandbox.App{scaled, revised, stuck} {
		e.Eventually(e.podsOf(app)).Should(beSurging(a))
	}

	t.Log("an HPA scales up and down")
	autoscaler := &autoscalingv1.HorizontalPodAutoscaler{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: scaled.Name}}
	autoscaler.Spec = autoscalingv1.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv1.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: scaled.Name}, MinReplicas: new(int32(3)), MaxReplicas: 3,
	}
	e.must(e.Workload.Create(e.ctx, autoscaler))
	e.Eventually(e.podsOf(scaled)).Should(HaveLen(4))
	e.must(e.Workload.Edit(e.ctx, autoscaler, func() { autoscaler.Spec.MinReplicas, autoscaler.Spec.MaxReplicas = new(int32(1)), 1 }))
	e.Eventually(e.podsOf(scaled)).Should(beSurging(a))
	e.startPods(scaled)
	e.Eventually(e.podsOf(scaled)).Should(ConsistOf(beOn(b)))

	t.Log("a new revision takes the successor's place")
	e.must(e.Workload.Edit(e.ctx, revised.Deployment, func() {
		revised.Spec.Template.Annotations, revised.Spec.Template.Spec.Containers[0].Image = nil, "revised:2"
	}))
	e.Eventually(e.podsOf(revised)).Should(ConsistOf(And(beOn(b), HaveField("Spec.Containers", ConsistOf(HaveField("Image", "revised:2"))))))

	t.Log("a successor never gets Ready, and the maintenance is called off")
	e.Eventually(latest(e, request)).Should(notBeOutOfService(interlockv1.SurgingReason, "is Ready: pod "+e.Namespace+"/stuck-"))
	e.Expect(e.admin().interlock("why", a)).To(exitWith(0, "Pod "+e.Namespace+"/stuck-", "Pending"))
	e.endMaintenance(request)
	e.Eventually(e.podsOf(stuck)).Should(bePutBack(a))

	t.Log("so is a deletion's drain, and a budget keeps the pod from Cluster API")
	e.must(stuck.SetMinAvailable(e.ctx, 1))
	e.must(e.DeleteMachine(e.ctx, a))
	e.Eventually(e.machine(a)).Should(beHeld(interlockv1.SurgingReason))
	e.Eventually(e.podsOf(stuck)).Should(beSurging(a))
	e.Expect(e.admin().interlock("release", a, "--yes")).To(exitWith(0))
	e.Eventually(e.podsOf(stuck)).Should(bePutBack(a))
	e.Expect(outages.Downtime()).To(BeEmpty())
}

func TestTwoDrainsShareADeployment(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers", withSurge)
	names := []string{e.servingMachine("a"), e.servingMachine("b")}
	e.Eventually(e.Nodes).WithArguments(e.ctx).Should(ContainElements(havePassed(), havePassed()))
	outages := e.watchOutages()
	plain, strict := e.exposedApp("plain", 2, sandbox.SlowToStart(2*time.Second)), e.exposedApp("strict", 2, sandbox.SlowToStart(2*time.Second))
	e.must(strict.SetMinAvailable(e.ctx, 2))
	for _, app := range []*sandbox.App{plain, strict} {
		e.Expect(e.podsOf(app)()).To(ConsistOf(beOn(names[0]), beOn(names[1])))
	}
	e.Eventually(e.node(e.servingMachine("c"))).Should(havePassed())

	requests := []*interlockv1.MachineMaintenance{e.newMaintenance("a", names[0], fullDrain()), e.newMaintenance("b", names[1], fullDrain())}
	for _, request := range requests {
		e.Eventually(func() (*interlockv1.MachineMaintenance, error) {
			if pods, err := e.podsOf(strict)(); err == nil && len(pods) > 3 {
				return nil, StopTrying("the drains took more than the Deployment's maxSurge")
			}
			return latest(e, request)()
		}).WithPolling(200 * time.Millisecond).Should(beOutOfService())
	}
	e.Expect(outages.Downtime()).To(BeEmpty())
}

// killer stands between a manager and both API servers. It lets a write land, and kills the manager before the answer.
type killer struct {
	mu      sync.Mutex
	manager *sandbox.Manager
	// killed gets the path of the write. manager is nil from then until it is armed again.
	killed chan string
}

func (k *killer) arm(manager *sandbox.Manager) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.manager = manager
}

func (k *killer) serve(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	if r.Method == http.MethodGet || !strings.HasPrefix(r.UserAgent(), "interlock/") || strings.Contains(r.URL.Path, "/events") {
		forward.ServeHTTP(w, r)
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	answer := httptest.NewRecorder()
	forward.ServeHTTP(answer, r)
	if k.manager != nil && answer.Code < http.StatusBadRequest && !r.URL.Query().Has("dryRun") {
		k.manager.Kill()
		k.manager = nil
		k.killed <- r.URL.Path
	}
	w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // the manager may be dead
}

func TestSurgeOutlastsAKillAfterEachWrite(t *testing.T) {
	t.Parallel()
	e, k := newEnv(t, withNoManager), &killer{killed: make(chan string, 1)}
	management, err := e.Management.NewRelay(k.serve, sandbox.InterlockUser)
	e.must(err)
	t.Cleanup(management.Stop)
	workload, err := e.Workload.NewRelay(k.serve, "cluster-api", "system:masters")
	e.must(err)
	t.Cleanup(workload.Stop)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	e.must(os.WriteFile(kubeconfig, management.Kubeconfig, 0o600))
	e.must(e.SetKubeconfig(e.ctx, workload.Kubeconfig))
	manager := e.startManager(sandbox.InterlockOptions{Kubeconfig: kubeconfig})
	e.newPolicy("workers", withSurge)
	a := e.servingMachine("a")
	e.Eventually(e.node(e.servingMachine("b"))).Should(havePassed())
	outages := e.watchOutages()
	app := e.exposedApp("web", 1, sandbox.Preferring(a), sandbox.SlowToStart(2*time.Second))
	e.Expect(e.podsOf(app)()).To(ConsistOf(beOn(a)))

	k.arm(manager)
	e.must(e.DeleteMachine(e.ctx, a))
	var writes []string
	for deadline := time.After(5 * time.Minute); e.InstanceRunning(a); {
		select {
		case path := <-k.killed:
			writes = append(writes, path)
			k.mu.Lock()
			k.manager, err = manager, manager.Start(e.ctx)
			k.mu.Unlock()
			e.must(err)
		case <-time.After(200 * time.Millisecond):
		case <-deadline:
			t.Fatal("the drain is stuck after kills at", writes)
		}
	}
	k.arm(nil)
	t.Log("killed after", writes)
	e.Expect(writes).To(ContainElements(HaveSuffix("/machines/"+a), HaveSuffix("/nodes/"+a), MatchRegexp("/pods/web-[^/]+$"), HaveSuffix("/eviction")))
	e.Expect(e.Terminations()).To(ConsistOf(beDrained()))
	e.Expect(e.podsOf(app)()).To(ConsistOf(beInReplicaSet()))
	e.Expect(outages.Downtime()).To(BeEmpty())
}
