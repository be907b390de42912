"""The rules of the operators, one module for each topic. Importing a module registers its rules."""
