#include <rdmapp/rdmapp.h>

int main() { return rdmapp::device(0, 1).port_num() == 1 ? 0 : 1; }
