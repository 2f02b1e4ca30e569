"""What a reconcile costs on a large cluster with objects of real size."""
