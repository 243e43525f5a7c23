extern "C" void work(bool graph);

int main(int argc, char **) { work(argc > 1); }
