// Package deploy tests the ways in which Baton is shipped: the compose file, the chart and
// the archives. The tests have the build tag "deploy"; mk/deploy.mk runs them.
package deploy
