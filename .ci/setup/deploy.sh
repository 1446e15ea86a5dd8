# A Docker engine, Compose, Helm and a Kubernetes control plane, for e2e/deploy.
apt_install iptables iproute2 busybox-static prometheus libdevmapper1.02.1 libseccomp2
conda_install docker-compose=5.5 kubernetes-helm=4.2 kubernetes-server=1.34
ln -sf "$CONDA_DIR"/bin/{docker-compose,helm,kube-apiserver,kube-controller-manager} "$TOOLS/bin/"

# Installing these packages would start daemons for the whole machine.
unpack_docker() (
  mkdir -p "$TOOLS/docker" && cd "$TOOLS/docker" && rm -f ./*.deb || exit
  apt-get -qq -o APT::Sandbox::User=root download docker.io docker-registry containerd runc tini || { apt-get -qq update; exit 1; }
  for package in ./*.deb; do dpkg -x "$package" . || exit; done
  rm ./*.deb
  ln -sf "$PWD"/usr/bin/{docker,docker-registry,containerd,containerd-shim-runc-v2} "$PWD"/usr/sbin/{dockerd,docker-proxy,runc} "$TOOLS/bin/"
  ln -sf "$PWD/usr/bin/tini-static" "$TOOLS/bin/docker-init"
)
once unpack_docker
