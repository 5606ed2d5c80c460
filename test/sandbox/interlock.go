package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// InterlockUser is who Interlock runs as. It has the rights in config/rbac and no others.
const InterlockUser = "interlock-manager"

// InterlockOptions says how to run one Interlock manager.
type InterlockOptions struct {
	// Namespace limits the manager and its webhooks to one namespace, which must exist.
	Namespace string
	// WatchFilter is passed as --watch-filter.
	WatchFilter string
	// LeaderElect makes the managers with the same Namespace compete for one Lease, kept there or else in "default".
	LeaderElect bool
	// Args are further flags.
	Args []string
	// Binary replaces bin/manager and $INTERLOCK_MANAGER.
	Binary string
	// Kubeconfig replaces the file that the sandbox writes for InterlockUser, say with one that leads through a proxy.
	Kubeconfig string
}

// StartInterlock starts one more Interlock manager. Managers that are not replicas must not cover the same Machines:
// start the sandbox with NoInterlock, and give each its own Namespace or WatchFilter.
func (s *Sandbox) StartInterlock(ctx context.Context, options InterlockOptions) (*Manager, error) {
	name := s.uniqueName("interlock")
	leaseNamespace := cmp.Or(options.Namespace, metav1.NamespaceDefault)
	if err := s.grantInterlockRights(ctx, leaseNamespace); err != nil {
		return nil, err
	}
	if err := s.installAdmissionPolicies(ctx); err != nil {
		return nil, err
	}
	if options.Kubeconfig == "" {
		options.Kubeconfig = filepath.Join(s.Dir, name+".kubeconfig")
		if err := s.Management.WriteKubeconfig(options.Kubeconfig, InterlockUser); err != nil {
			return nil, err
		}
	}

	var args []string
	var namespaces *metav1.LabelSelector
	if options.Namespace != "" {
		args = append(args, "--namespace="+options.Namespace)
		namespaces = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: options.Namespace}}
	}
	if options.WatchFilter != "" {
		args = append(args, "--watch-filter="+options.WatchFilter)
	}
	if options.LeaderElect {
		args = append(args, "--leader-elect", "--leader-elect-namespace="+leaseNamespace)
	}
	process := s.newProcess(name, cmp.Or(options.Binary, managerBinary()), append(args, options.Args...)...)
	m, err := s.newProviderManager(process, options.Kubeconfig)
	if err != nil {
		return nil, err
	}
	if err := m.Start(ctx); err != nil {
		return nil, err
	}
	if err := m.RegisterWebhooks(ctx, RepoPath("config", "webhook", "manifests.yaml"), namespaces); err != nil {
		return nil, err
	}
	return m, m.patchWebhooks(ctx, RepoPath("config", "webhook", "selectors.yaml"))
}

// installAdmissionPolicies creates those that are installed with Interlock. They stay when its manager is removed.
func (s *Sandbox) installAdmissionPolicies(ctx context.Context) error {
	var errs []error
	for _, file := range []string{"foreground_deletion.yaml", "replace.yaml"} {
		objects, err := readManifests(RepoPath("config", "webhook", file))
		for _, object := range objects {
			errs = append(errs, client.IgnoreAlreadyExists(s.Management.Create(ctx, object)))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (s *Sandbox) grantInterlockRights(ctx context.Context, leaseNamespace string) error {
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: InterlockUser}}
	for _, file := range []string{"role.yaml", "leader_election_role.yaml"} {
		roles, err := readManifests(RepoPath("config", "rbac", file))
		if err != nil {
			return err
		}
		for _, role := range roles {
			var binding client.Object
			switch role := role.(type) {
			case *rbacv1.ClusterRole:
				binding = &rbacv1.ClusterRoleBinding{
					ObjectMeta: metav1.ObjectMeta{Name: role.Name},
					RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
					Subjects:   subjects,
				}
			case *rbacv1.Role:
				role.Namespace = leaseNamespace
				binding = &rbacv1.RoleBinding{
					ObjectMeta: metav1.ObjectMeta{Namespace: leaseNamespace, Name: role.Name},
					RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
					Subjects:   subjects,
				}
			default:
				return fmt.Errorf("%s holds a %T", file, role)
			}
			for _, object := range []client.Object{role, binding} {
				if err := s.Management.createAll(ctx, object); client.IgnoreAlreadyExists(err) != nil {
					return err
				}
			}
		}
	}
	return nil
}
